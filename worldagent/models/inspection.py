"""Pictures and values that show what an encoder does."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from worldagent.models.encoder import Encoder
from worldagent.models.saliency import saliency_picture

TILE_SIZE = 64
TILES_PER_ROW = 8


@torch.no_grad()
def inspect_encoder(
    encoder: Encoder, obs: Tensor
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Images [height, width, channels] of the last observation, and histogram values of all."""
    encoded = encoder(obs)
    values = {"encoder/latent_mean": encoded.mean, "encoder/latent_std": encoded.log_std.exp()}
    values |= {f"encoder/{name}": weights for name, weights in encoder.named_parameters()}
    images = {}
    for layer, maps in enumerate(encoder.feature_maps(obs[-1:]), start=1):
        images[f"encoder/feature_maps_{layer}"] = _mosaic(maps[0])
    if images:
        frames = torch.cat(list(obs[-1]), dim=1)[..., : 3 if obs.shape[-1] >= 3 else 1]
        images["encoder/input"] = frames.repeat_interleave(4, 0).repeat_interleave(4, 1)
        images["encoder/saliency"] = torch.from_numpy(saliency_picture(encoder, obs[-1], 256))
    return _to_numpy(images), _to_numpy(values)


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
