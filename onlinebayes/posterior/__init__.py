"""Tables, diagnostics, scores and plots, for any family."""
