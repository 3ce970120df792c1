"""Optical flow: estimating it, reading it from files, and composing, inverting and resizing it."""
