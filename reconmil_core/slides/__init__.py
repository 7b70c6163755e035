"""Open a slide, read its pixels, find tissue, lay a patch grid, read annotations."""
