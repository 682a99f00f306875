"""Scoring and classifying running text."""
