"""The predictive law of a count."""
