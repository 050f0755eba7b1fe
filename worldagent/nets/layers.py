"""Building blocks."""

from itertools import pairwise

from torch import nn


def hidden_layers(*sizes: int) -> nn.Sequential:
    """Linear, LayerNorm and ReLU between each pair of sizes."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


def mlp(*sizes: int) -> nn.Sequential:
    """Hidden layers, then a plain Linear to the last size."""
    return hidden_layers(*sizes[:-1]).append(nn.Linear(sizes[-2], sizes[-1]))
