"""The sweep of a model with many coefficients, which moves along one line at a time."""
