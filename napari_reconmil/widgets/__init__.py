"""The dock widgets and their parts. They hold no state that another widget needs."""
