"""Weights from references."""
