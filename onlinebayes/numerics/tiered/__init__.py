"""A Gaussian of many effects, in tiers that cross or nest, solved by sparse algebra."""
