"""Joint draws of the linear predictor, and the averages and bands that follow from them."""
