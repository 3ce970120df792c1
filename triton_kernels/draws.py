"""flowwarp's random stream. It follows `csrc/common/random.h`, and gives the same bits."""

from typing import NamedTuple

import triton
import triton.language as tl

from flowwarp.kernels.philox import Draw

LANDED_EDGE = tl.constexpr(Draw.LANDED_EDGE.value)
PULLED_EDGE = tl.constexpr(Draw.PULLED_EDGE.value)
NEW_PIXEL = tl.constexpr(Draw.NEW_PIXEL.value)
GROUP = tl.constexpr(4)  # channels that one counter serves
ROOT_HALF = tl.constexpr(0x3F3504F3)  # the bits of sqrt(1/2)


class Stream(NamedTuple):
    """The draws of one batch item in one step."""

    seed: tl.tensor
    step: tl.tensor
    item: tl.tensor


@triton.jit
def normal_radius(word: tl.tensor) -> tl.tensor:
    """sqrt(-2 ln u), where u = m 2^e with m in [sqrt(1/2), sqrt(2)), and ln m = 2 atanh(s)."""
    bits = (word >> 1 | 1).to(tl.int32).to(tl.float32).to(tl.int32, bitcast=True) - ROOT_HALF
    halvings = (31 - (bits >> 23)).to(tl.float32)
    m = ((bits & 0x7FFFFF) + ROOT_HALF).to(tl.float32, bitcast=True)
    s = tl.div_rn(m - 1, m + 1)
    s2 = s * s
    series = 4 + s2 * (4 / 3 + s2 * (4 / 5 + s2 * (4 / 7 + s2 * (4 / 9))))
    return tl.sqrt_rn(halvings * 1.38629436 - s * series)


@triton.jit
def box_muller(radius_word: tl.tensor, angle_word: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Taylor series within an eighth of a turn of the nearest axis, then whole quarter turns."""
    quarters = ((angle_word >> 29) + 1) >> 1
    x = (angle_word << 2).to(tl.int32, bitcast=True).to(tl.float32) * 3.65729520e-10
    x2 = x * x
    sine = x + x * x2 * (-1 / 6 + x2 * (1 / 120 + x2 * (-1 / 5040 + x2 * (1 / 362880))))
    cosine = 1 + x2 * (-0.5 + x2 * (1 / 24 + x2 * (-1 / 720 + x2 * (1 / 40320))))
    radius = normal_radius(radius_word)
    radius = tl.where((quarters & 2) != 0, -radius, radius)
    odd = (quarters & 1) != 0
    return radius * tl.where(odd, -sine, cosine), radius * tl.where(odd, cosine, sine)


@triton.jit
def normals(
    stream: Stream, kind: tl.tensor, group: tl.tensor, pixel: tl.tensor, wanted: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Each pixel's standard normals for a group's channels, or zeros unless `wanted`.

    A mask saves no arithmetic, so `wanted` is one flag for the whole block.
    """
    zero = tl.full(pixel.shape, 0, tl.float32)
    z0, z1, z2, z3 = zero, zero, zero, zero
    if wanted:
        spread = tl.full(pixel.shape, 0, tl.uint32)
        w0, w1, w2, w3 = tl.philox(
            stream.seed,
            pixel.to(tl.uint32),
            spread + tl.cast(kind + 8 * group, tl.uint32),
            spread + stream.item.to(tl.uint32),
            spread + stream.step.to(tl.uint32),
        )
        z0, z1 = box_muller(w0, w1)
        z2, z3 = box_muller(w2, w3)
    return z0, z1, z2, z3
