"""The `reconmil` command."""
