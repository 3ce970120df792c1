"""`torch.ops.flowwarp.warp_step`. It is defined here, so it exists when nothing was compiled."""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowwarp.kernels.backends import backend_for
from flowwarp.kernels.checks import SEED_END, STEP_END, check_count, check_frame, check_tensors
from flowwarp.kernels.philox import Draw

_library = torch.library.Library("flowwarp", "DEF")
# As plain ints, seed and step would make torch.compile recompile for each new value.
_library.define(
    "warp_step(Tensor noise, Tensor density, Tensor flow, SymInt seed, SymInt step, "
    "Tensor? backward_flow=None, Tensor? offset=None) -> (Tensor, Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag],
)


def _warp_step(
    noise: Tensor,
    density: Tensor,
    flow: Tensor,
    seed: int,
    step: int,
    backward_flow: Tensor | None = None,
    offset: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    check_tensors(noise, density, flow, backward_flow, offset)
    check_count("seed", seed, SEED_END)
    check_count("step", step, STEP_END)
    with torch.no_grad():
        return backend_for(noise.device).warp_step(
            noise, density, flow, seed, step, backward_flow, offset
        )


def _warp_step_fake(
    noise: Tensor,
    density: Tensor,
    flow: Tensor,
    seed: int,
    step: int,
    backward_flow: Tensor | None = None,
    offset: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    check_tensors(noise, density, flow, backward_flow, offset)
    return noise.new_empty(noise.shape), noise.new_empty(density.shape), noise.new_empty(flow.shape)


_library.impl("warp_step", _warp_step, "CompositeExplicitAutograd")
_library.impl("warp_step", torch.library.fallthrough_kernel, "Autograd")  # outputs are constants
torch.library.register_fake("flowwarp::warp_step", _warp_step_fake, lib=_library)


def white_noise(
    shape: Sequence[int], seed: int, step: int, kind: Draw, device: torch.device | str | None
) -> Tensor:
    """float32 [C, H, W] or [B, C, H, W] from the op's own random stream."""
    check_frame(*shape[-3:])
    out = torch.empty(shape, dtype=torch.float32, device=device)
    backend_for(out.device).fill_normals(out, seed, step, kind)
    return out
