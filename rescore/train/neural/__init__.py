"""Training recurrent networks. Importing these modules, bar `options`, loads torch."""
