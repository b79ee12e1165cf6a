"""Scores, comparisons and checks of a fit."""
