"""Bayesian regression that keeps learning."""
