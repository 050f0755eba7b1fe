"""CLUB, an upper bound on mutual information (Cheng et al., 2020)."""

import torch
from torch import Tensor

from worldagent.types import Gaussian


def club_bound(conditional: Gaussian, samples: Tensor) -> Tensor:
    """Bound I(x; y) in nats, given q(y | x_i) and the paired samples y_i, all [B, Z].

    The mean over all pairs of (y_j - m_i)^2 is (mean(y) - m_i)^2 + var(y), so the cost is O(B).
    """
    unpaired = (samples.mean(0) - conditional.mean).square() + samples.var(0, correction=0)
    paired = (samples - conditional.mean).square()
    return ((unpaired - paired) * torch.exp(-2 * conditional.log_std) / 2).sum(-1).mean()
