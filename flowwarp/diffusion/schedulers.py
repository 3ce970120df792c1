"""Keeping a sampler from washing out the starting noise with noise of its own."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from flowwarp.diffusion.family import Family

TRIAL_STEPS = 4


def copy_set_for(scheduler: Any, steps: int) -> Any:
    """Returns a copy of the scheduler that is set up for `steps` steps.

    Dynamic shifting gets a placeholder `mu`, which does not affect the first timestep.
    """
    scheduler = type(scheduler).from_config(scheduler.config)
    shifting = {"mu": 1.0} if scheduler.config.get("use_dynamic_shifting") else {}
    scheduler.set_timesteps(steps, **shifting)
    return scheduler


def trial(scheduler: Any) -> Tensor:
    """Runs a copy of the scheduler from a fixed sample, with a model that predicts zero."""
    scheduler = copy_set_for(scheduler, TRIAL_STEPS)
    accepted = inspect.signature(scheduler.step).parameters
    unused = {
        name: None for name in ("old_pred_original_sample", "timestep_back") if name in accepted
    }
    sample = torch.full((1, 1, 2, 2), 0.5, device="cpu")
    for timestep in scheduler.timesteps:
        if hasattr(scheduler, "scale_model_input"):
            scheduler.scale_model_input(sample, timestep)  # some schedulers require this call
        sample = scheduler.step(
            torch.zeros_like(sample), timestep=timestep, sample=sample, return_dict=False, **unused
        )[0]
    return sample


def adds_noise(scheduler: Any) -> bool:
    """Says whether a scheduler adds noise, by running it twice, since that can depend on config."""
    with torch.random.fork_rng(devices=[]):
        return not torch.allclose(trial(scheduler), trial(scheduler), 0, 0, equal_nan=True)


@contextlib.contextmanager
def noise_kept(family: Family, arguments: dict[str, Any], edits: bool) -> Iterator[None]:
    """Stops the sampler from adding noise, by setting eta to 0 and swapping its scheduler.

    The pipeline gets its scheduler back on exit. With `edits` between steps the scheduler is always
    swapped, because a multistep scheduler would reuse samples from before the edits.
    """
    pipe, original = family.pipe, family.pipe.scheduler
    advice = "keep_scheduler=True or --keep-scheduler keeps it"
    if arguments.get("eta"):
        cause = "keyframes take no eta" if edits else "eta would wash out the warped noise"
        warnings.warn(
            f"{cause}, so eta is set to 0" + ("" if edits else f"; {advice}"), stacklevel=4
        )
        arguments["eta"] = 0.0
    if edits:
        pipe.scheduler = family.plain_scheduler()
    elif adds_noise(original):
        plain = family.plain_scheduler()
        warnings.warn(
            f"this {type(original).__name__} would wash out the warped noise with its own, so a "
            f"plain {type(plain).__name__} samples instead; {advice}",
            stacklevel=4,
        )
        pipe.scheduler = plain
    try:
        yield
    finally:
        pipe.scheduler = original
