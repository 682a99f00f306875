"""The papers' other uses of a model: generation, classification, and recipes for their tables."""
