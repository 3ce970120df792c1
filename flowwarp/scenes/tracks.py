"""Poses between keys."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from flowwarp.media.arrays import Array
from flowwarp.scenes.format import Keyed

# Each is a cubic's coefficients of t, t² and t³.
EASES = {"linear": (1, 0, 0), "in": (0, 1, 0), "out": (2, -1, 0), "in-out": (0, 3, -2)}
FACTORS = ("scale", "zoom")  # these never curve, since an overshoot could take them below zero


class Track:
    """The poses between keys. A pose holds a key's fields in order, with `move` as two numbers."""

    def __init__(self, keys: Sequence[Keyed], kind: type[Keyed]) -> None:
        keys = keys or [kind(frame=0)]
        names = [name for name in kind.model_fields if name not in Keyed.model_fields]
        self.frames = np.array([key.frame for key in keys], float)
        self.poses = np.array([np.hstack([getattr(k, n) for n in names]) for k in keys], float)
        self.eases = np.array([EASES[key.ease] for key in keys])
        widths = [np.size(getattr(keys[0], name)) for name in names]
        can_curve = np.repeat([name not in FACTORS for name in names], widths)
        self.curves = np.outer([key.path == "smooth" for key in keys], can_curve)

        # These are Catmull-Rom speeds, except that a pose which two keys share stays still.
        index = np.arange(len(keys))
        before, after = np.maximum(index - 1, 0), np.minimum(index + 1, len(keys) - 1)
        spans = np.maximum(self.frames[after] - self.frames[before], 1)
        self.speeds = (self.poses[after] - self.poses[before]) / spans[:, None]
        self.curves &= (self.poses != self.poses[before]).any(1, keepdims=True)

    def at(self, frames: ArrayLike) -> Array:
        """Interpolates [..., pose] at any times. The first and last keys hold beyond the ends."""
        times = np.clip(frames, self.frames[0], self.frames[-1])
        after = np.searchsorted(self.frames, times)
        before = np.maximum(after - 1, 0)
        span = np.maximum(self.frames[after] - self.frames[before], 1)[..., None]
        done = (times - self.frames[before])[..., None] / span
        share = (self.eases[after] * done ** np.arange(1, 4)).sum(-1, keepdims=True)
        change = self.poses[after] - self.poses[before]
        leaving, arriving = (self.speeds[end] * span - change for end in (before, after))
        bend = share * (1 - share) * (leaving * (1 - share) - arriving * share)  # Hermite's
        return np.asarray(self.poses[before] + share * change + bend * self.curves[after])
