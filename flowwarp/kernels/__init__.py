"""The op `torch.ops.flowwarp.warp_step`, which importing this package defines, and its backends."""

from flowwarp.kernels.backends import backend
from flowwarp.kernels.op import white_noise
from flowwarp.kernels.philox import Draw

__all__ = ["Draw", "backend", "white_noise"]
