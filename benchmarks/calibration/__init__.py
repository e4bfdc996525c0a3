"""Whether the default tests and intervals hold their levels."""
