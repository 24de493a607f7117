"""Training examples, losses and scores for the projection job."""
