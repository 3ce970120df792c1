"""Redrawing a clip frame by frame with an image model."""
