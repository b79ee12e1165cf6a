"""What the dispersion, the groups' sds and the coefficients of a plain count fit owe one another.

A variational fit weighs each with the sites, and all the others, held still. Where groups are small
or events few, any of them can explain the spread, so those laws are too narrow. Linear response
(Giordano, Broderick and Jordan, 2018) gives the information that they overstate, and the spread
that the coefficients lack. It asks of a solver only products with its covariance, so dense and
sparse fits share it.
"""
