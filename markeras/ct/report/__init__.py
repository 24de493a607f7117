"""What a correction did, as figures and pictures."""
