"""While gross counts pull a static fit, a second record of the stream keeps them apart.

Sites that are frozen about a pulled fit, at the kappa that suits it, say little about the fit that
the other rows would give. So nothing that is summed then can serve once the gross rows are
retracted, and the model is built again from its journal.
"""
