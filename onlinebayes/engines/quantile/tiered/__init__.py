"""Quantile models with plain terms or curves in tiers. Group terms alone need none of this."""
