"""Online variational Bayes in bounded memory: frozen sites and a live sample."""
