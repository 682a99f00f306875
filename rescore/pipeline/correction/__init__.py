"""Alternatives to what the recogniser offered: from learned rules, and from listed names."""
