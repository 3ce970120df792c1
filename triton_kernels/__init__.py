"""The step in Triton, for GPUs that the CUDA library does not serve.

It installs as `flowwarp.triton_kernels`, because the Triton project owns the bare name.
"""

from .launch import INTERPRETED, fill_normals, warp_step

__all__ = ["INTERPRETED", "fill_normals", "warp_step"]
