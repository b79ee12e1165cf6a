"""Each likelihood: its derivatives, its own parameter and its predictive law."""
