"""A LoRA and its optimiser, under accelerate: one step, and the state to save or restore."""

import itertools
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flowwarp.diffusion.family import Family
from flowwarp.diffusion.training.dataset import Batch
from flowwarp.diffusion.training.recipe import Recipe
from flowwarp.noise.seeds import named_seed

TARGETS = ["to_q", "to_k", "to_v", "to_out.0"]  # as in Go-with-the-Flow's LoRAs
MAX_GRADIENT_NORM = 1.0


class Outcome(NamedTuple):
    loss: float  # the mean over every process
    waited: float  # the most seconds that a process spent waiting for its batches
    skipped: list[str]


def state_options(**options: Any) -> Any:
    """Returns options that give the same names and unsharded tensors under DDP and FSDP."""
    from torch.distributed.checkpoint.state_dict import StateDictOptions

    return StateDictOptions(full_state_dict=True, ignore_frozen_params=True, **options)


class Learner:
    """A LoRA that is being trained, and its optimiser. Every process must make every call."""

    def __init__(self, family: Family, recipe: Recipe, accelerator: Any) -> None:
        import peft

        self.family, self.recipe, self.accelerator = family, recipe, accelerator
        alpha = recipe.alpha or recipe.rank
        self.lora_settings = {"r": recipe.rank, "lora_alpha": alpha, "target_modules": TARGETS}
        denoiser = family.denoiser
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(named_seed(recipe.seed, "weights"))
            peft.inject_adapter_in_model(peft.LoraConfig(**self.lora_settings), denoiser)
        trained = [weight for weight in denoiser.parameters() if weight.requires_grad]
        for weight in trained:
            weight.data = weight.data.float()  # 16 bits would round small updates away
        # Dropout stays off, so that a step draws no random numbers, and resumes exactly.
        denoiser.eval()
        optimizer = torch.optim.AdamW(trained, recipe.learning_rate, weight_decay=1e-4)
        self.model, self.optimizer = accelerator.prepare(denoiser, optimizer)

    def step(self, batches: Iterator[Batch], learning_rate: float) -> Outcome:
        from accelerate.utils import gather_object

        accelerator, losses, waited, skipped = self.accelerator, [], 0.0, []
        for _ in range(self.recipe.accumulate):
            asked = time.perf_counter()
            batch = next(batches)
            waited += time.perf_counter() - asked
            skipped += batch.skipped
            with accelerator.accumulate(self.model):
                prepared = self.family.prepare(batch.frames, batch.captions)
                loss = self.family.loss(self.model, *prepared, batch.noise, batch.quantiles)
                accelerator.backward(loss)
            losses.append(loss.detach())
        norm = float(accelerator.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM))
        everyone = gather_object([(float(torch.stack(losses).mean()), waited, skipped)])
        means, waits, lines = zip(*everyone, strict=True)
        mean = sum(means) / len(means)
        # With fp16, gradients may overflow: the scaler then leaves the step out.
        if not math.isfinite(mean) or not (math.isfinite(norm) or accelerator.scaler):
            raise RuntimeError(
                "the loss or its gradient is not finite. Any checkpoint is intact; resume with "
                "a lower learning rate, or with bf16 in place of fp16"
            )
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return Outcome(mean, max(waits), list(itertools.chain(*lines)))

    def state(self) -> dict[str, Tensor]:
        """Returns the LoRA's weights and the optimiser's state, for a checkpoint.

        The keys are "weight/PARAMETER", "exp_avg/PARAMETER" and so on. Only the main process is
        sure to get all of them.
        """
        from torch.distributed.checkpoint.state_dict import get_state_dict

        options = state_options(cpu_offload=True)
        weights, optimizer = get_state_dict(self.model, self.optimizer.optimizer, options=options)
        moments: Any = optimizer.get("state", {})
        state = {f"weight/{name}": torch.as_tensor(weights[name]) for name in moments}
        state |= {f"{kind}/{name}": v for name in moments for kind, v in moments[name].items()}
        if scaler := self.accelerator.scaler:
            for name, value in scaler.state_dict().items():
                state[f"scaler/{name}"] = torch.tensor(value)
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        from torch.distributed.checkpoint.state_dict import set_state_dict

        weights = part_of(state, "weight")
        moments: Any = {
            name: {kind: state[f"{kind}/{name}"] for kind in ("step", "exp_avg", "exp_avg_sq")}
            for name in weights
        }
        group = self.optimizer.param_groups[0] | {"params": list(weights)}
        set_state_dict(
            self.model,
            self.optimizer.optimizer,
            model_state_dict=dict(weights),
            optim_state_dict={"state": moments, "param_groups": [group]},
            options=state_options(strict=False),
        )
        if self.accelerator.scaler and (scaler := part_of(state, "scaler")):
            self.accelerator.scaler.load_state_dict({name: v.item() for name, v in scaler.items()})

    def lora_weights(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        import peft

        return dict(peft.get_peft_model_state_dict(self.family.denoiser, part_of(state, "weight")))


def part_of(state: Mapping[str, Tensor], kind: str) -> dict[str, Tensor]:
    return {k.removeprefix(f"{kind}/"): v for k, v in state.items() if k.startswith(f"{kind}/")}
