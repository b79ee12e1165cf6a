"""The streaming engine for laws with several linear predictors, where a site is a small matrix."""
