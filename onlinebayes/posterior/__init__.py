"""One posterior for every model, with its tables, forecasts and plots."""
