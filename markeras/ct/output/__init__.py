"""Write a changed series, and its masks."""
