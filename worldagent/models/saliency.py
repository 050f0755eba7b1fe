"""Pictures of the pixels that an encoder's latent depends on."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from worldagent.models.encoder import Encoder

ENTRIES_AT_ONCE = 64
HEAT = np.array([[0, 0, 0], [230, 40, 20], [255, 200, 0], [255, 255, 255]])


@torch.enable_grad()
def saliency(encoder: Encoder, obs: Tensor) -> Tensor:
    """For one stack, the norm of the latent's Jacobian at each pixel: [height, width]."""
    squares = torch.zeros(obs.shape[1:3], device=obs.device)
    for entries in torch.arange(encoder.latent_size).split(ENTRIES_AT_ONCE):
        # A copy of the stack for each entry gives their rows of the Jacobian in one backward pass.
        copies = obs.float().expand(len(entries), *obs.shape).clone().requires_grad_()
        (rows,) = torch.autograd.grad(encoder(copies).mean[:, entries].trace(), copies)
        squares += rows.square().sum((0, 1, 4))
    return squares.sqrt()


def saliency_picture(encoder: Encoder, obs: Tensor, size: int) -> np.ndarray:
    """The newest frame in dim grey, glowing where it is salient: uint8 [size, size, 3]."""
    heat = saliency(encoder, obs)
    level = (heat / heat.max().clamp(min=1e-20)).square().cpu().numpy()
    stops = np.linspace(0, 1, len(HEAT))
    glow = np.stack([np.interp(level, stops, channel) for channel in HEAT.T], axis=-1)
    grey = obs[-1].float().mean(-1, keepdim=True).cpu().numpy()
    image = Image.fromarray((0.5 * grey + glow).clip(0, 255).astype(np.uint8))
    return np.array(image.resize((size, size), Image.Resampling.NEAREST))
