"""Measures of how similar two uint8 RGB [H, W, 3] frames are."""

import cv2
import numpy as np

from flowwarp.media.arrays import Array
from flowwarp.media.images import bands

MAX_PSNR = 100.0  # dB; equal frames would have infinity
WINDOW, SIGMA = 11, 1.5  # SSIM's, in pixels


def psnr(first: Array, second: Array) -> float:
    return min(cv2.PSNR(first, second), MAX_PSNR)


def ssim(first: Array, second: Array) -> float | None:
    """Computes SSIM (Wang et al., 2004) over three channels, or None if its window does not fit."""
    if min(first.shape[:2]) < WINDOW:
        return None
    height, width = (side - WINDOW + 1 for side in first.shape[:2])  # where the window fits
    parts = (slice(rows.start, rows.stop + WINDOW - 1) for rows in bands(height, width // 2 + 1))
    total = sum(total_ssim(first[part], second[part]) for part in parts)
    return float(total / (3 * height * width))


def total_ssim(first: Array, second: Array) -> float:
    x, y = (np.subtract(frame, 128, dtype=np.float32) for frame in (first, second))
    inner = slice(WINDOW // 2, -(WINDOW // 2))
    mean_x, mean_y, squares, product = (
        cv2.GaussianBlur(plane, (WINDOW, WINDOW), SIGMA)[inner, inner]
        for plane in (x, y, x * x + y * y, x * y)
    )
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    structure = (2 * (product - mean_x * mean_y) + c2) / (squares - mean_x**2 - mean_y**2 + c2)
    twice = 2 * (mean_x + 128) * (mean_y + 128) + c1
    return float((structure * twice / (twice + (mean_x - mean_y) ** 2)).sum())
