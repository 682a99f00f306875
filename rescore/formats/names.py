"""The names of the formats, apart from their code, so that `--help` need not import it."""

FORMAT_NAMES = (
    "text", "trn", "ctm", "jsonl", "kaldi", "kaldi-text", "kaldi-nbest", "slf", "srilm", "mikolov",
    "espnet", "espnet1", "mlm-scoring", "nemo", "hyporadise", "vosk",
)  # fmt: skip
