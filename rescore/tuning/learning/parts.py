"""What `learn` can add to a config."""

CORRECTIONS, DISCRIMINATIVE, REFERENCES = "corrections", "discriminative", "references"
# Each part's file is saved beside the config, under this ending.
PARTS = {
    CORRECTIONS: "corrections.toml",
    DISCRIMINATIVE: "discriminative.toml",
    REFERENCES: "references.bin",
}
