"""Windows of replay's newest steps, as an acting agent sees them: unshifted and unaugmented."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from worldagent.data.replay import Replay
from worldagent.types import StateDict

NEWEST_ROWS = 5000
HORIZON = 14
PIXEL_WINDOWS, STATE_WINDOWS = 128, 1024


@torch.no_grad()
def recent_windows(
    replay: Replay, encode: Callable[[np.ndarray], Tensor], *, offline: bool
) -> StateDict | None:
    """`latent` [T + 1, N, Z], `action` [T, N, A] and `valid` [T, N], from all rows if `offline`."""
    first = max(replay.oldest, 0 if offline else replay.count - NEWEST_ROWS)
    position = replay.columns["position"][np.arange(first, replay.count) % replay.capacity]
    stack = replay.spec.observation_shape[0] if replay.spec.has_pixels else 1
    starts = np.flatnonzero(position[1:])
    starts = starts[starts >= np.minimum(position[starts], stack - 1)]  # with a whole stack
    count = PIXEL_WINDOWS if replay.spec.has_pixels else STATE_WINDOWS
    if not len(starts):
        return None
    starts = np.random.default_rng(0).choice(starts, min(count, len(starts)), replace=False)
    ahead = np.arange(HORIZON + 1)[:, None]
    valid = position.take(starts + ahead, mode="clip") == position[starts] + ahead
    rows = first + np.where(valid, starts + ahead, starts)
    return {
        "latent": torch.stack([encode(replay.observations(each)).cpu() for each in rows]),
        "action": torch.tensor(replay.columns["action"][rows[1:] % replay.capacity]),
        "valid": torch.tensor(valid[1:]),
    }
