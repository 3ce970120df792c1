"""Warped noise: frame by frame, and as the latents of a whole clip."""
