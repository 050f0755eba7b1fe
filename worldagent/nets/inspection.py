"""Pictures and values that show what an encoder does."""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from worldagent.nets.encoders import Encoder, PartEncoder
from worldagent.types import IMAGE, Observation

TILE_SIZE = 64
TILES_PER_ROW = 8
ENTRIES_AT_ONCE = 64
HEAT = np.array([[0, 0, 0], [230, 40, 20], [255, 200, 0], [255, 255, 255]])


@torch.no_grad()
def inspect_encoder(
    encoder: Encoder, observation: Observation
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Images [height, width, channels] of the last observation, and histogram values of all."""
    obs = {
        name: torch.tensor(part, device=encoder.anchor.device) for name, part in observation.items()
    }
    encoded, images = encoder(obs), {}
    values = {"encoder/latent_mean": encoded.mean, "encoder/latent_std": encoded.log_std.exp()}
    for part in (name for name, each in obs.items() if each.ndim == 5):
        reader, stack = encoder.by_name[part], obs[part][-1]
        group = "encoder" + part.removeprefix(IMAGE)
        values |= {f"{group}/{name}": weights for name, weights in reader.named_parameters()}
        for layer, maps in enumerate(reader.feature_maps(stack[None]), start=1):
            images[f"{group}/feature_maps_{layer}"] = _mosaic(maps[0])
        frames = torch.cat(list(stack), dim=1)[..., : 3 if stack.shape[-1] >= 3 else 1]
        images[f"{group}/input"] = frames.repeat_interleave(4, 0).repeat_interleave(4, 1)
        images[f"{group}/saliency"] = torch.from_numpy(saliency_picture(reader, stack, 256))
    return _to_numpy(images), _to_numpy(values)


@torch.enable_grad()
def saliency(encoder: PartEncoder, obs: Tensor) -> Tensor:
    """For one stack, the norm of the latent's Jacobian at each pixel: [height, width]."""
    squares = torch.zeros(obs.shape[1:3], device=obs.device)
    for entries in torch.arange(encoder.latent_size).split(ENTRIES_AT_ONCE):
        # A copy of the stack for each entry gives their rows of the Jacobian in one backward pass.
        copies = obs.float().expand(len(entries), *obs.shape).clone().requires_grad_()
        (rows,) = torch.autograd.grad(encoder(copies).mean[:, entries].trace(), copies)
        squares += rows.square().sum((0, 1, 4))
    return squares.sqrt()


def saliency_picture(encoder: PartEncoder, obs: Tensor, size: int) -> np.ndarray:
    """The newest frame in dim grey, glowing where it is salient: uint8 [size, size, 3]."""
    heat = saliency(encoder, obs)
    level = (heat / heat.max().clamp(min=1e-20)).square().cpu().numpy()
    stops = np.linspace(0, 1, len(HEAT))
    glow = np.stack([np.interp(level, stops, channel) for channel in HEAT.T], axis=-1)
    grey = obs[-1].float().mean(-1, keepdim=True).cpu().numpy()
    image = Image.fromarray((0.5 * grey + glow).clip(0, 255).astype(np.uint8))
    return np.array(image.resize((size, size), Image.Resampling.NEAREST))


def _mosaic(maps: Tensor) -> Tensor:
    """[channels, height, width] as a grid of tiles, each scaled to its own maximum."""
    scaled = maps / maps.amax((1, 2), keepdim=True).clamp(min=1e-8)
    tiles = functional.interpolate(scaled[None], size=TILE_SIZE - 2)[0]
    rows = math.ceil(len(tiles) / TILES_PER_ROW)
    tiles = functional.pad(tiles, (1, 1, 1, 1, 0, rows * TILES_PER_ROW - len(tiles)), value=0.5)
    grid = tiles.unflatten(0, (rows, -1)).transpose(1, 2).reshape(rows * TILE_SIZE, -1, 1)
    return (255 * grid).to(torch.uint8)


def _to_numpy(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
