"""Fresh episodes, recorded with everything that judging a model needs."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldagent.envs.images import rendered_frame, resize
from worldagent.loops.evaluate import play
from worldagent.models.networks import Networks
from worldagent.types import Env, Policy

PICTURE_SIZE = 64


class Episode(NamedTuple):
    """action[t] leads from latent[t] to latent[t + 1] and earns reward[t]."""

    latent: Tensor  # [T + 1, Z]
    action: Tensor  # [T, A]
    reward: Tensor  # [T]
    picture: Tensor  # uint8 [T + 1, size, size, C]
    truth: dict[str, Tensor]  # the simulator's state [T + 1, ...], which only probes may read


def record_episode(env: Env, policy: Policy, networks: Networks, seed: int) -> Episode:
    simulator: Any = env.unwrapped
    read_truth = getattr(simulator, "truth_for_probes", dict)
    rows: list[tuple[Any, ...]] = [
        (*moment[:3], resize(rendered_frame(env), PICTURE_SIZE), read_truth())
        for moment in play(env, policy, seed)
    ]
    obs, actions, rewards, pictures, truths = zip(*rows, strict=True)
    return Episode(
        latent=networks.encode(np.stack(obs)),
        action=torch.tensor(np.stack(actions[1:])),
        reward=torch.tensor(rewards[1:]),
        picture=torch.tensor(np.stack(pictures)),
        truth={name: torch.tensor(np.stack([each[name] for each in truths])) for name in truths[0]},
    )
