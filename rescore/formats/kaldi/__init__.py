"""Kaldi's lattice archives, and the tables and FST files that go with them."""
