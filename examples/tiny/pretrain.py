"""Trains a tiny Wan text-to-video model from nothing, on independent noise, and saves it.

python examples/tiny/pretrain.py FOLDER [EFFORT]

EFFORT scales the amount of training, and is 1 by default.
"""

import itertools
import math
import sys
from collections.abc import Callable, Iterable

import diffusers
import tokenizers
import torch
import torch.nn.functional as F
import transformers
from patterns import CAPTIONS, PRETRAINING_SIZE, SPEED, some_clips
from torch import Tensor, nn

from flowwarp.diffusion.families import family_of
from flowwarp.spec import to_layout

VAE_STEPS, CLIPS, TRANSFORMER_STEPS, BATCH = 1000, 6000, 5000, 16
CHANNELS, TEXT_WIDTH, HEADS, HEAD_WIDTH = 4, 16, 8, 12
WORDS = ["<pad>", "</s>", "<unk>", *CAPTIONS]
TEXT_TOKENS = 3  # a word, the end, and padding


def new_pipeline() -> diffusers.WanPipeline:
    """The text encoder keeps its random weights, which tell four words apart well enough."""
    vocabulary = tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>")
    words = tokenizers.Tokenizer(vocabulary)
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A </s>", special_tokens=[("</s>", 1)]
    )
    text = transformers.UMT5Config(
        vocab_size=len(WORDS), d_model=TEXT_WIDTH, d_kv=4, d_ff=16, num_layers=1, num_heads=1
    )
    return diffusers.WanPipeline(
        tokenizer=transformers.PreTrainedTokenizerFast(
            tokenizer_object=words, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
        ),
        text_encoder=transformers.UMT5EncoderModel(text).eval(),
        vae=diffusers.AutoencoderKLWan(
            base_dim=8,
            z_dim=CHANNELS,
            dim_mult=[1, 2, 2],
            num_res_blocks=1,
            temperal_downsample=[True, True],
            is_residual=True,
            patch_size=2,
            in_channels=12,
            out_channels=12,
            latents_mean=[0.0] * CHANNELS,
            latents_std=[1.0] * CHANNELS,
        ),
        transformer=diffusers.WanTransformer3DModel(
            num_layers=4,
            num_attention_heads=HEADS,
            attention_head_dim=HEAD_WIDTH,
            ffn_dim=3 * HEADS * HEAD_WIDTH,
            in_channels=CHANNELS,
            out_channels=CHANNELS,
            text_dim=TEXT_WIDTH,
            freq_dim=64,
            rope_max_seq_len=64,
        ),
        scheduler=diffusers.UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0
        ),
    )


def adam(weights: Iterable[nn.Parameter], rate: float) -> torch.optim.Optimizer:
    return torch.optim.AdamW(weights, rate, betas=(0.9, 0.95), weight_decay=0, fused=True)


def fit(
    name: str, loss_at: Callable[[float], Tensor], steps: int, *optimizers: torch.optim.Optimizer
) -> None:
    """`loss_at` is told the share of the steps that are done."""
    weights = [weight for one in optimizers for weight in one.param_groups[0]["params"]]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(one, lambda n: min((n + 1) / 50, 1, 2 * (1 - n / steps)))
        for one in optimizers
    ]
    losses = []
    for step in range(steps):
        loss = loss_at(step / steps)
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        losses.append(loss.item())
        if len(losses) >= steps / 10:
            print(
                f"{name}: step {step + 1}/{steps}, loss {sum(losses) / len(losses):.3f}", flush=True
            )
            losses.clear()


def train_vae(vae: diffusers.AutoencoderKLWan, steps: int) -> None:
    def loss_at(done: float) -> Tensor:
        clips, *_ = (
            some_clips(4, 9, (32, 32)) if done < 0.85 else some_clips(4, 13, PRETRAINING_SIZE)
        )
        pixels = clips.transpose(1, 2) / 127.5 - 1
        latents = vae.encode(pixels).latent_dist.mode()
        # The decoder must put up with the errors that a transformer makes.
        errors = 0.1 * latents.std((0, 2, 3, 4), keepdim=True) * torch.randn_like(latents)
        return F.mse_loss(vae.decode(latents + errors).sample, pixels).sqrt()

    fit("VAE", loss_at, steps, adam(vae.parameters(), 3e-3))
    with torch.no_grad():
        clips, *_ = some_clips(32, size=PRETRAINING_SIZE)
        latents = vae.encode(clips.transpose(1, 2) / 127.5 - 1).latent_dist.mode()
    deviation, mean = torch.std_mean(latents, (0, 2, 3, 4))
    vae.register_to_config(latents_mean=mean.tolist(), latents_std=deviation.tolist())


@torch.no_grad()
def aim_heads_at_neighbours(transformer: diffusers.WanTransformer3DModel) -> None:
    """Starts most heads as the taps of a convolution, which rotary attention is slow to find.

    A head's queries and keys have a plane for each of time, height and width that turns by a radian
    a token. Biases that differ by an offset's angle there make it attend to that offset.
    """
    near = [o for o in itertools.product((-1, 0, 1), repeat=3) if any(o) and not (o[1] and o[2])]
    offsets = itertools.cycle(near[n] for n in torch.randperm(len(near)))
    for attention in (block.attn1 for block in transformer.blocks):
        for projection, norm in (
            (attention.to_q, attention.norm_q),
            (attention.to_k, attention.norm_k),
        ):
            projection.weight *= 0.1
            projection.bias.zero_()
            norm.weight.fill_(2.3)  # sharp enough to tell neighbours apart
        queries, keys = (x.bias.view(HEADS, 3, -1) for x in (attention.to_q, attention.to_k))
        for head in range(HEADS - 2):
            angles = torch.tensor(next(offsets))
            queries[head, :, 0], queries[head, :, 1], keys[head, :, 0] = (
                angles.cos(),
                angles.sin(),
                1,
            )


def train_transformer(pipe: diffusers.WanPipeline, clips: int, steps: int) -> None:
    family, transformer = family_of(pipe), pipe.transformer
    rounds = range(math.ceil(clips / len(CAPTIONS)))
    groups = (some_clips(len(CAPTIONS), size=PRETRAINING_SIZE) for _ in rounds)
    encoded = [(family.encode(frames), moves) for frames, _, moves in groups]
    latents, velocities = map(torch.cat, zip(*encoded, strict=True))
    with torch.no_grad():
        texts, _ = pipe.encode_prompt([*CAPTIONS, ""], None, False, max_sequence_length=TEXT_TOKENS)
    aim_heads_at_neighbours(transformer)

    # The pipeline pads text to 512 tokens. One padding token that counts for the rest gives the
    # same attention in a fraction of the time.
    counts = torch.tensor([[1, 1, family.text_options()["max_sequence_length"] - 2]])
    hooks = [
        block.attn2.register_forward_pre_hook(lambda _, given: (*given[:2], counts.log(), None))
        for block in transformer.blocks
    ]
    # A model this small learns to commit to one direction only if it is also asked which it sees.
    # The read-out is thrown away.
    read_out, features = nn.Linear(HEADS * HEAD_WIDTH, 2), []
    hooks.append(transformer.blocks[1].register_forward_hook(lambda *io: features.append(io[-1])))

    def loss_at(_done: float) -> Tensor:
        chosen = torch.randint(len(latents), (BATCH,))
        clean, noising = latents[chosen], family.noising(latents)
        timesteps = noising.timesteps(torch.rand(BATCH))
        noisy, target = noising.apply(clean, torch.randn_like(clean), timesteps)
        text = texts[torch.where(torch.rand(BATCH) < 0.1, -1, chosen % len(CAPTIONS))]
        predicted = transformer(to_layout(noisy, family.spec), timesteps, text).sample
        direction = F.mse_loss(read_out(features.pop().mean(1)), velocities[chosen] / SPEED)
        return F.mse_loss(predicted, to_layout(target, family.spec)) + 0.2 * direction

    matrices = {weight: None for weight in transformer.blocks.parameters() if weight.dim() == 2}
    rest = [w for w in (*transformer.parameters(), *read_out.parameters()) if w not in matrices]
    muon = torch.optim.Muon(list(matrices), 3e-3, weight_decay=0.01, adjust_lr_fn="match_rms_adamw")
    fit("Transformer", loss_at, steps, muon, adam(rest, 3e-3))
    for hook in hooks:
        hook.remove()


def main(folder: str, effort: str = "1") -> None:
    vae_steps, clips, steps = (
        math.ceil(float(effort) * amount) for amount in (VAE_STEPS, CLIPS, TRANSFORMER_STEPS)
    )
    torch.manual_seed(0)
    pipe = new_pipeline()
    train_vae(pipe.vae, vae_steps)
    train_transformer(pipe, clips, steps)
    pipe.save_pretrained(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
