"""What result folders hold, where their inputs are, and what a reviewer makes of them."""
