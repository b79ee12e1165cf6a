"""The count model with `drift()` terms: a filter for the levels, inside a fit of the rest."""
