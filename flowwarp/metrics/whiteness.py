"""Go-with-the-Flow's two tests that noise is independent and standard normal."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowwarp.media.arrays import Array, as_tensor


class Verdict(NamedTuple):
    """A test's result. For white noise the statistic is near 0, and the p-value is uniform."""

    statistic: float
    p_value: float


def checked_planes(noise: Tensor | Array) -> Tensor:
    noise = as_tensor(noise, "noise")
    if noise.dim() < 2 or noise.numel() < 3 or noise.shape[-2:].numel() < 2:
        raise ValueError(f"noise must be [..., H, W] with several pixels, got {list(noise.shape)}")
    if not noise.isfinite().all():
        raise ValueError("the noise holds NaN or infinity")
    return noise.to("cpu", torch.float64).reshape(-1, *noise.shape[-2:])


def morans_i(noise: Tensor | Array) -> Verdict:
    """Measure the correlation of pixels that share a side, over all planes of [..., H, W] noise.

    The p-value is two-sided, from the exact mean and variance for independent normal pixels. Pass
    one frame: the frames of a clip are not independent of each other.
    """
    planes = checked_planes(noise)
    centred = planes - planes.mean()
    if not centred.any():
        raise ValueError("the noise is constant, and so has no correlation")
    pairs = (centred[:, 1:] * centred[:, :-1], centred[..., 1:] * centred[..., :-1])
    count, joins = planes.numel(), sum(products.numel() for products in pairs)
    index = float(sum(products.sum() for products in pairs) / joins / centred.square().mean())

    down, across = (torch.arange(side, device="cpu") for side in planes.shape[1:])
    in_column, in_row = ((at > 0).long() + (at < len(at) - 1) for at in (down, across))
    squared_degrees = len(planes) * int((in_column[:, None] + in_row).square().sum())
    mean = -1 / (count - 1)
    square = (count**2 * joins - count * squared_degrees + 3 * joins**2) / (
        joins**2 * (count**2 - 1)
    )
    return Verdict(index, math.erfc(abs(index - mean) / math.sqrt(2 * (square - mean**2))))


def ks_test(noise: Tensor | Array) -> Verdict:
    """Run the Kolmogorov-Smirnov test on one frame's values, against the standard normal.

    The p-value is Kolmogorov's series with Stephens's correction for the number of values.
    """
    shares = torch.special.ndtr(torch.from_numpy(np.sort(checked_planes(noise).numpy(), None)))
    count = len(shares)
    above = shares - torch.arange(count, dtype=shares.dtype, device="cpu") / count
    distance = max(float(above.max()), 1 / count - float(above.min()))
    scaled = distance * (math.sqrt(count) + 0.12 + 0.11 / math.sqrt(count))
    series = -2 * sum((-1) ** k * math.exp(-2 * (k * scaled) ** 2) for k in range(1, 100))
    return Verdict(distance, min(series, 1) if scaled > 0.1 else 1.0)
