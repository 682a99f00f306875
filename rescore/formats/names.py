"""The names of the formats, apart from their code, so that `--help` need not import it."""

from rescore import plugins
from rescore.errors import InputError, quote

FORMAT_NAMES = (
    "text", "trn", "ctm", "jsonl", "kaldi", "kaldi-text", "kaldi-nbest", "slf", "srilm", "mikolov",
    "espnet", "espnet1", "mlm-scoring", "nemo", "hyporadise", "vosk",
)  # fmt: skip


def format_name(given: object) -> str:
    """One of ours or a plugin's, given in any letter case."""
    name = str(given).lower()
    if name not in FORMAT_NAMES and name not in (added := plugins.installed(plugins.FORMATS)):
        raise InputError(f"{quote(given)} is not one of {', '.join([*FORMAT_NAMES, *added])}")
    return name
