"""Choosing a flow estimator."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import BeforeValidator, Field

from flowwarp.flow.estimators.dis import Dis
from flowwarp.flow.estimators.function import FlowFunction, ask_function
from flowwarp.flow.fields import FlowPair
from flowwarp.media.images import Frame
from flowwarp.settings import Settings
from flowwarp.spec import Size

# Takes groups of frames, and gives the flows between each group's first and last frame as a batch.
# They lie on any grid that is fine enough for noise of the given size.
type Estimate = Callable[[Sequence[Sequence[Frame]], Size], FlowPair]

STILL_THRESHOLD = 2.0  # grey levels


def check_flow(flow: Any) -> Any:
    if not (flow is None or callable(flow) or (isinstance(flow, str) and flow in ("dis", "raft"))):
        got = repr(flow) if isinstance(flow, str) else f"a {type(flow).__name__}; see warp_flows"
        raise ValueError(f"flow must be 'dis', 'raft' or a callable, got {got}")
    return "dis" if flow is None else flow


class Estimator(Settings):
    """How to estimate the flow of a clip."""

    flow: Annotated[Literal["dis", "raft"] | FlowFunction, BeforeValidator(check_flow)] = "dis"
    """The flow estimator. DIS needs no download, and RAFT needs torchvision."""
    raft_weights: Path | None = None
    """A local file of RAFT's weights, to use instead of the download."""
    still_threshold: float = Field(default=STILL_THRESHOLD, ge=0, le=255)
    """The smallest change, in grey levels, that counts as motion. 0 keeps all flow."""

    def build(self, device: torch.device) -> Estimate:
        if self.flow == "raft":
            from flowwarp.flow.estimators.raft import Raft  # imported late: needs torchvision

            return Raft(self.raft_weights, self.still_threshold, device)
        if self.raft_weights is not None:
            raise ValueError("RAFT weights were given, but the flow estimator is not 'raft'")
        if callable(self.flow):
            return functools.partial(ask_function, self.flow, device)
        return Dis(self.still_threshold, device)
