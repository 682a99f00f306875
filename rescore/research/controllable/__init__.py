"""The sentence autoencoder with attribute codes of Hu et al. (2017)."""
