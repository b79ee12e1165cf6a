"""What the count families compute with: their predictive law, histograms and variates."""
