"""The sweep of a model with few coefficients, which moves them all at once."""
