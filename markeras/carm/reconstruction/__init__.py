"""Volumes without metal streaks."""
