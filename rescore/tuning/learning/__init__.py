"""The parts that `learn` adds to a config: corrections, a discriminative LM and an n-gram."""

from rescore.lm.names import OF_CORRECTIONS

CORRECTIONS, DISCRIMINATIVE, REFERENCES = "corrections", "discriminative", "references"
# Each part's file is saved beside the config, under this ending.
PARTS = {
    CORRECTIONS: "corrections.toml",
    DISCRIMINATIVE: "discriminative.toml",
    REFERENCES: OF_CORRECTIONS,
}
HISTORY = "history.jsonl"  # and so are the transcripts that were learned from
