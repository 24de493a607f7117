"""Check in three dimensions that the views' masks agree."""
