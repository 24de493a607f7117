"""Find the metal, and correct the slices by LI, NMAR or a network."""
