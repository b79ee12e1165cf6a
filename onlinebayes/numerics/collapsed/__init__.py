"""Collapsed Gibbs sampling of tiers of effects, at a cost linear in the rows."""
