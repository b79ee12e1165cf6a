"""The exact posterior of the count model."""
