"""Authored motion: layers dragged over an image, and a camera that moves."""

from flowwarp.scenes.depth import estimate_depth
from flowwarp.scenes.format import Camera, CameraKey, Key, Layer, Scene
from flowwarp.scenes.renderer import Renderer

__all__ = ["Camera", "CameraKey", "Key", "Layer", "Renderer", "Scene", "estimate_depth"]
