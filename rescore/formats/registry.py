"""The one list of formats. Their modules are imported late, so that `--help` needs no NumPy."""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING

from rescore.utils import plugins
from rescore.utils.errors import InputError, quote

if TYPE_CHECKING:
    from rescore.formats.format import Format

# An input is of the first format that recognises it, so the surest signs come first.
_PLACES = {
    "kaldi": "kaldi.lattices:BINARY",
    "audio": "audio:FORMAT",
    "ctc": "ctc.reader:FORMAT",
    "espnet": "lists.espnet:FORMAT",
    "kaldi-nbest": "kaldi.nbest:FORMAT",
    "jsonl": "lists.jsonl:FORMAT",
    "manifest": "audio:MANIFEST",
    "espnet1": "lists.espnet1:FORMAT",
    "mlm-scoring": "lists.mlm_scoring:FORMAT",
    "seglst": "seglst:FORMAT",
    "aws": "services.aws:FORMAT",
    "azure": "services.azure:FORMAT",
    "deepgram": "services.deepgram:FORMAT",
    "google": "services.google:FORMAT",
    "whisper": "services.whisper:FORMAT",
    "hyporadise": "lists.hyporadise:FORMAT",
    "vosk": "lists.vosk:FORMAT",
    "vtt": "subtitles:VTT",
    "srt": "subtitles:SRT",
    "slf": "slf:FORMAT",
    "kaldi-text": "kaldi.lattices:TEXT",
    "scp": "kaldi.lattices:SCRIPT",
    "ctm": "nist:CTM",
    "stm": "nist:STM",
    "srilm": "lists.srilm:FORMAT",
    "nemo": "lists.nemo:FORMAT",
    "trn": "nist:TRN",
    "mikolov": "lists.mikolov:FORMAT",
    "text": "transcripts:FORMAT",
}
FORMAT_NAMES = tuple(_PLACES)


def format_name(given: object) -> str:
    """Checks the name of one of our formats or a plugin's, and returns it in lower case."""
    name = str(given).lower()
    if name not in FORMAT_NAMES and name not in (added := plugins.installed(plugins.FORMATS)):
        raise InputError(f"{quote(given)} is not one of {', '.join([*FORMAT_NAMES, *added])}")
    return name


def load_format(name: str) -> Format:
    """Imports the format of this name. A plugin is loaded only when it is named."""
    if name in _PLACES:
        own: Format = pkgutil.resolve_name(f"rescore.formats.{_PLACES[name]}")
        return own
    from rescore.formats.plugin import plugin_format

    return plugin_format(name)
