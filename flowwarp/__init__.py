"""Gaussian noise that follows motion, for video diffusion models.

A source gives a `Motion`, a `Motion` gives noise, and noise steers a model. Importing this package
defines the op. Every other name is listed in `__init__.pyi`, and is imported when it is first used.
"""

import lazy_loader

import flowwarp.kernels  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
