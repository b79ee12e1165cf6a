"""The joint law of several responses."""
