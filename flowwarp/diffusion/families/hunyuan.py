"""HunyuanVideo, from text or from an image."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from flowwarp.diffusion.family import Conditions, Family, as_pillow

NO_GUIDANCE = 1000.0  # the model is told 1000 times its guidance scale


class HunyuanVideo(Family):
    text_to_video, image_to_video = "HunyuanVideoPipeline", "HunyuanVideoImageToVideoPipeline"
    prefixes, preset = (text_to_video, image_to_video), "hunyuan"

    @property
    def patch(self) -> int:
        return int(self.config.patch_size)

    @property
    def holds_first_latent(self) -> bool:
        return self.takes_image and self.config.image_condition_type == "token_replace"

    def condition(self, captions: list[str], images: Tensor, latents: Tensor) -> Conditions:
        text, pooled, known = self.encode_text(captions, images)
        conditions = {
            "encoder_hidden_states": text,
            "encoder_attention_mask": known.float(),
            "pooled_projections": pooled,
        }
        if self.config.guidance_embeds:
            conditions["guidance"] = torch.full([len(latents)], NO_GUIDANCE)
        if self.takes_image and not self.holds_first_latent:
            blank, mask = torch.zeros_like(latents), torch.zeros_like(latents[:, :, :1])
            mask[:, 0] = 1
            conditions["channels"] = torch.cat([self.with_first_latent(blank, images), mask], 2)
        return conditions

    def encode_text(self, captions: list[str], images: Tensor) -> list[Tensor]:
        if not self.takes_image:
            return list(self.pipe.encode_prompt(captions, **self.text_options()))
        options = self.text_options() | {"image_embed_interleave": 2 + 2 * self.holds_first_latent}
        pairs = zip(as_pillow(images), captions, strict=True)
        items = [self.pipe.encode_prompt(image, caption, **options) for image, caption in pairs]
        rows = ([part[0] for part in parts] for parts in zip(*items, strict=True))
        return [pad_sequence(row, batch_first=True) for row in rows]
