"""Kaldi's two forms of an LM, behind the forest interface, so that they can be taken out."""
