"""From what the detector measured to line integrals."""
