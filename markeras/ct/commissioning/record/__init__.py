"""The printable record of a commissioning."""
