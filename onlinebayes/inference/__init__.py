"""Each family's state, kernels and predictive law, on plain arrays."""
