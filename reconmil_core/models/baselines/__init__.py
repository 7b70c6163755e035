"""The aggregators with which the paper compares ReconMIL."""
