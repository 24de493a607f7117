"""Training examples, losses and scores for the series job."""
