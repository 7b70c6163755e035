"""ReconMIL, its scan kernels and the model file."""
