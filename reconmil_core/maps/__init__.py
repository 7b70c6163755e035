"""A slide's prediction, its maps, and the files they are exported to."""
