"""Find the metal in each view."""
