"""ReconMIL for whole slides."""
