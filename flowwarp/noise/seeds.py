"""Where a job's seed comes from."""

import hashlib
import os

import torch

from flowwarp.kernels.checks import SEED_END, check_count

RANK_STRIDE = 0x9E3779B97F4A7C15  # odd, so that no two ranks get the same seed


def process_rank() -> int:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank()
    # A spawned DataLoader worker has no process group, but it has its launcher's variables.
    rank = os.environ.get("RANK") or os.environ.get("SLURM_PROCID", "")
    return int(rank) if rank.isdecimal() else 0


def named_seed(seed: int, *names: object) -> int:
    """Derives a separate seed for a named part of a job. It is the same in every process."""
    return int.from_bytes(hashlib.sha256(ascii((seed, *names)).encode()).digest(), "big") % SEED_END


def choose_seed(seed: int | None, generator: torch.Generator | None = None) -> int:
    """Returns `seed`, or else draws one from `generator` or from torch's global generator.

    A seed from the global generator differs between ranks.
    """
    if seed is not None:
        return check_count("seed", seed, SEED_END)
    if generator is not None:
        return int(torch.randint(SEED_END - 1, (), generator=generator, device=generator.device))
    drawn = int(torch.randint(SEED_END - 1, (), device="cpu"))
    return (drawn + process_rank() * RANK_STRIDE) % SEED_END
