"""Recipes, shards and the training loop, for any task."""
