"""Quantile regression. From rows to answers:

- `engine`, `serving`: hold the rows and run the chains; `bounded/` lets rows go under `max_rows`.
- `assembly`: makes each quantile's `target`, from `columns`, `responses` and `weighting`.
- `approximation`: the Gaussian closest to a target. `fitting` and `calibration` settle its scales.
- `sampler`, `moves`, `schedule`: choose between the sweeps of `hamiltonian/` and `slicing/`.
- `adjustment`: gives the draws the sandwich covariance, whose `bread` comes from `densities`.
- `small_groups`: effects of levels that have too few rows to show their own quantile.
- `new_groups`, `newton_steps`, `tracking`: what forecasts need beyond the coefficients.
"""
