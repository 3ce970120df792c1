"""Edits to a video's latents between sampling steps. They need torch, and no diffusers."""
