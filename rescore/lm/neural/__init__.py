"""Recurrent networks as language models. Importing these modules, bar `shape`, loads torch."""
