"""Each likelihood: its derivatives, its own parameters and its predictive law."""
