"""Tasks, the training loop, metrics and the report."""
