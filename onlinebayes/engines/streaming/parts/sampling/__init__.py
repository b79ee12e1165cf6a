"""Draws from the posterior, where the rows say so little that a normal law is far from it."""
