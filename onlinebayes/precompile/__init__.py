"""`python -m onlinebayes.precompile` builds the kernels ahead, as for a container image."""
