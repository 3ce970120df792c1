"""Flows: estimating, composing, inverting and resizing them."""
