"""The exact sampler for laws with several linear predictors. It makes the plain one's moves."""
