"""Count laws with several linear predictors: for the log mean, for log kappa and for zeros."""
