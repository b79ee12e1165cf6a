"""Group effects where a level has too few rows to show its own quantile.

The check loss then biases the intercept and the groups' sd. So a `location` model, which learns the
errors' law, takes each level's effects from all its rows. A quantile has its `share` of those, its
chains fit what is left, and `totals` adds the two. Where ties are too heavy for that, the effects
come from the rows' `ranks`.
"""
