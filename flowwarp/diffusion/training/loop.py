"""Fine-tuning a LoRA on warped noise: Go-with-the-Flow's section 3.3."""

import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from flowwarp.diffusion.family import Family
from flowwarp.diffusion.loading import DTYPES, Pretrained
from flowwarp.diffusion.lora_file import write_lora
from flowwarp.diffusion.sampling import frames_of, generate
from flowwarp.diffusion.training.dataset import Batch, Windows
from flowwarp.diffusion.training.learner import Learner
from flowwarp.diffusion.training.recipe import Recipe
from flowwarp.diffusion.training.run_folder import Position, RunFolder
from flowwarp.media.datasets import read_dataset
from flowwarp.media.excerpt import Excerpt
from flowwarp.media.files import PathLike
from flowwarp.noise.seeds import named_seed

Report = Callable[[str], object]

SAMPLE_DEGRADATION = 0.5


def finetune(
    model: PathLike,
    data: PathLike,
    output: PathLike,
    *,
    report: Report | None = None,
    **settings: Any,
) -> Path:
    """Train a LoRA on warped noise, or resume the run in `output`, and return the LoRA's path.

    Args:
        model: a pipeline's folder, or its name on the Hugging Face Hub.
        data: a folder of clips with a .txt caption beside each, or a CSV or JSON Lines manifest.
        report: called with lines of progress, in the main process.
        settings: the flags of `flowwarp finetune`, such as `rank` and `learning_rate`.
    """
    recipe = Recipe(**settings)
    if Path(output).resolve() == Path(data).resolve():
        raise ValueError(f"{output}: the output needs a folder of its own")
    clips = read_dataset(data)
    source = Pretrained(model, recipe.image_to_video, recipe.motion_adapter)
    skeleton = source.family(source.skeleton(), recipe.denoiser)
    footage = skeleton.footage(Excerpt.among(dict(recipe)))
    identity = {
        "model": Path(model).resolve().name,
        "motion_adapter": recipe.motion_adapter and Path(recipe.motion_adapter).resolve().name,
        "pipeline": source.pipeline.__name__,
        "denoiser": skeleton.denoiser_name,
        **{name: getattr(recipe, name) for name in ("rank", "seed", "reduction")},
        "alpha": recipe.alpha or recipe.rank,
        **footage._asdict(),
    }
    digest = str(named_seed(0, [(clip.path.name, clip.caption) for clip in clips]))
    folder = RunFolder(Path(output), identity, digest)
    windows = Windows(clips, skeleton.spec, footage, recipe)
    # Made first, so that data with no usable clip is refused before the weights load.
    example = windows.sample(0, SAMPLE_DEGRADATION)

    accelerator = start_accelerator(recipe, folder.path)
    if accelerator.is_main_process:
        folder.prepare()
    family = load_frozen(source, skeleton, recipe, accelerator)
    family.fps = footage.fps
    learner = Learner(family, recipe, accelerator)
    if folder.start.steps:
        learner.restore(load_file(folder.checkpoint))
    accelerator.init_trackers("flowwarp")
    say = report if report and accelerator.is_main_process else lambda _: None
    say(
        f"Training {source.pipeline.__name__} on {len(clips)} clips, in windows of "
        f"{footage.num_frames} frames at {footage.fps:g} fps"
        + (f", from the checkpoint at step {folder.start.steps}." if folder.start.steps else ".")
    )
    train(learner, windows, folder, example, say)
    accelerator.wait_for_everyone()
    accelerator.end_training()
    say(f"Wrote {folder.lora}.")
    if folder.listed:
        say(f"{folder.skipped} lists the clips that were skipped.")
    return folder.lora


def usual_precision() -> str:
    """Returns the launcher's mixed precision, or bf16 if it set none and the GPU supports bf16.

    A launcher reports "no" when it was given no precision, and few video models fit a GPU in
    float32.
    """
    launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    has_bf16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported(False)
    return "bf16" if launched == "no" and has_bf16 else launched


def start_accelerator(recipe: Recipe, output: Path) -> Any:
    import accelerate

    # With RAM-efficient loading, only the main process would load the text encoder's weights.
    accelerate.utils.disable_fsdp_ram_efficient_loading()
    accelerator = accelerate.Accelerator(
        cpu=not torch.accelerator.is_available(),  # which lets several processes meet over gloo
        mixed_precision=recipe.mixed_precision or usual_precision(),
        gradient_accumulation_steps=recipe.accumulate,
        log_with=recipe.log_with,
        project_dir=str(output),
    )
    kind = accelerator.distributed_type.value
    if not (kind == "NO" or kind.startswith("MULTI_") or accelerator.is_fsdp2):
        raise ValueError(f"finetune runs under DDP, or FSDP with fsdp_version 2, not under {kind}")
    return accelerator


def load_frozen(source: Pretrained, skeleton: Family, recipe: Recipe, accelerator: Any) -> Family:
    """Loads the pipeline with frozen weights, and moves all but the denoiser to the device.

    accelerate moves or shards the denoiser later.
    """
    name = skeleton.denoiser_name
    idle = () if recipe.sample_every else tuple(n for n in skeleton.denoisers if n != name)
    pipe = source.load(DTYPES.get(accelerator.mixed_precision, torch.float32), idle)
    pipe.set_progress_bar_config(disable=True)
    family = source.family(pipe, name)
    for part in pipe.components.values():
        if isinstance(part, torch.nn.Module):
            part.requires_grad_(False)
            if part is not family.denoiser:
                part.to(accelerator.device)
    if recipe.vae_tiling:
        pipe.vae.enable_tiling()
    if recipe.gradient_checkpointing:
        try:
            family.denoiser.enable_gradient_checkpointing()
        except ValueError:
            warnings.warn("this model has no gradient checkpointing", stacklevel=2)
    return family


def train(
    learner: Learner, windows: Windows, folder: RunFolder, example: Batch, say: Report
) -> None:
    recipe, accelerator, progress = learner.recipe, learner.accelerator, folder.start
    steps, ranks = range(progress.steps + 1, recipe.steps + 1), accelerator.num_processes
    count = len(steps) * recipe.accumulate
    batches = windows.batches(progress.samples, count, accelerator.process_index, ranks)
    recent = []
    for step in steps:
        began = time.perf_counter()
        rate = recipe.learning_rate * min(1, step / max(recipe.warmup_steps, 1))
        loss, waited, skipped = learner.step(batches, rate)
        seconds = time.perf_counter() - began
        progress = Position(step, progress.samples + recipe.batch_size * recipe.accumulate * ranks)
        record = {"loss": loss, "learning_rate": rate, "seconds": seconds, "waited": waited}
        accelerator.log(record, step)
        if accelerator.is_main_process:
            folder.add_to_log({"step": step, **record})
            folder.list_skipped(skipped)

        recent.append((loss, seconds, waited))
        is_last = step == recipe.steps
        if is_last or step % recipe.log_every == 0:
            loss, seconds, waited = torch.tensor(recent).mean(0).tolist()
            say(
                f"step {step}/{recipe.steps}: loss {loss:.4f}, {seconds:.2f} s a step, "
                f"{waited / seconds:.1%} of it waiting for data"
            )
            recent.clear()
        # The first step makes a sample too, so that a lack of memory or disk space shows early.
        samples = recipe.sample_every and (is_last or step == 1 or step % recipe.sample_every == 0)
        if samples or is_last or step % recipe.checkpoint_every == 0:
            save(learner, folder, progress)
        if samples:
            with accelerator.autocast():  # since the prepared denoiser now gives float32
                frames = sample_video(learner.family, example, recipe)
            if accelerator.is_main_process:
                folder.write_sample(step, frames, windows.footage.fps)
    if not steps:  # a kill may have come between the last checkpoint and its LoRA
        save(learner, folder, progress)


def save(learner: Learner, folder: RunFolder, progress: Position) -> None:
    state = learner.state()
    if learner.accelerator.is_main_process:
        folder.write_state(state, progress)
        weights, notes = learner.lora_weights(state), folder.identity | progress._asdict()
        write_lora(folder.lora, learner.family.denoisers[0], weights, learner.lora_settings, notes)


def sample_video(family: Family, example: Batch, recipe: Recipe) -> Tensor:
    """Generates a video from the example's noise, and returns it side by side with the clip.

    Under FSDP, every process must take part.
    """
    clip = example.frames[0]
    output = generate(
        family.pipe,
        noise=example.noise,
        prompt=example.captions[0],
        image=clip[0] if family.takes_image else None,
        num_inference_steps=recipe.sample_steps,
        generator=torch.Generator().manual_seed(recipe.seed),
        output_type="pt",
        **family.rate_arguments(),
    )
    made = frames_of(output)
    return torch.cat([clip[-len(made) :], made], -1)  # one model drops its first frames
