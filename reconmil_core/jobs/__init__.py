"""What a user asks for, with progress and cancelling."""
