"""What every layer and the viewer share."""
