"""One driver for every sampler, with its rows and draws."""
