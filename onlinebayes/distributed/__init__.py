"""Merging, and passes over partitions."""
