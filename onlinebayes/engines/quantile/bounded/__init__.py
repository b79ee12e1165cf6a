"""Bounded memory: a weighted sample of rows, and one linear term for all the others."""
