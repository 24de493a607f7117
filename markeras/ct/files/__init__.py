"""Find and read CT series."""
