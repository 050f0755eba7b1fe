"""Pictures of the pixels that an encoder's latent depends on."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from worldagent.models.encoder import Encoder

HEAT = np.array([[0, 0, 0], [230, 40, 20], [255, 200, 0], [255, 255, 255]])


@torch.enable_grad()
def saliency(encoder: Encoder, obs: Tensor) -> Tensor:
    """For one stack, the norm of the latent's Jacobian at each pixel: [height, width]."""
    # A copy of the stack for each entry of the latent gives the Jacobian in one backward pass.
    copies = obs.float().expand(encoder.latent_size, *obs.shape).clone().requires_grad_()
    (jacobian,) = torch.autograd.grad(encoder(copies).mean.trace(), copies)
    return jacobian.square().sum((0, 1, 4)).sqrt()


def saliency_picture(encoder: Encoder, obs: Tensor, size: int) -> np.ndarray:
    """The newest frame in dim grey, glowing where it is salient: uint8 [size, size, 3]."""
    heat = saliency(encoder, obs)
    level = (heat / heat.max().clamp(min=1e-20)).square().cpu().numpy()
    stops = np.linspace(0, 1, len(HEAT))
    glow = np.stack([np.interp(level, stops, channel) for channel in HEAT.T], axis=-1)
    grey = obs[-1].float().mean(-1, keepdim=True).cpu().numpy()
    image = Image.fromarray((0.5 * grey + glow).clip(0, 255).astype(np.uint8))
    return np.array(image.resize((size, size), Image.Resampling.NEAREST))
