"""From a table and a folder to checked cases and patient-level folds."""
