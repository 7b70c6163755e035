"""Bags of patch features: in memory, in files and in the cache."""
