"""The sds of smooths and groups, for every engine."""
