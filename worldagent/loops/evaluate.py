"""Whole episodes that teach the agent nothing."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from worldagent.envs.images import rendered_frame
from worldagent.errors import UserError
from worldagent.machine.hardware import torch_threads
from worldagent.seeds import derive_seed
from worldagent.types import Env, Policy

MAX_EPISODES = 100_000
MAX_VIDEO_FRAMES = 1000
KEPT_OBSERVATIONS = 128


class Moment(NamedTuple):
    """An observation, with the action and reward that led to it."""

    obs: np.ndarray
    action: np.ndarray
    reward: float
    terminal: bool = False


class Evaluation(NamedTuple):
    returns: list[float]
    frames: list[np.ndarray]  # of the first episode
    observations: np.ndarray  # the first few
    agent_steps: int  # in all episodes

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))


def check_episodes(episodes: int) -> None:
    if episodes > MAX_EPISODES:
        raise UserError(f"eval.episodes is {episodes:,}; the limit is {MAX_EPISODES:,}")


def play(env: Env, policy: Policy, seed: int, *, own_policy_seed: bool = True) -> Iterator[Moment]:
    obs, _ = env.reset(seed=seed)
    policy.reset(derive_seed(seed, "policy") if own_policy_seed else seed)
    yield Moment(obs, np.zeros(env.action_space.shape or (), np.float32), 0.0)
    over = False
    while not over:
        action = policy.act(obs)
        obs, reward, terminated, truncated, _ = env.step(action)
        over = terminated or truncated
        yield Moment(obs, action, float(reward), terminated)


def evaluate(
    env: Env,
    policy: Policy,
    episodes: int,
    seed: int,
    *,
    record: bool = False,
    own_policy_seeds: bool = True,
    each_step: Callable[[], None] = lambda: None,
    annotate: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> Evaluation:
    """The same seed gives the same episodes, on any number of cores.

    `annotate` makes a video's frame from the rendered one and the observation.
    """
    returns, moments = [0.0] * episodes, 0
    frames: list[np.ndarray] = []
    observations: list[np.ndarray] = []
    # A user's env may draw from torch's generator, which training depends on.
    with torch_threads(1), torch.random.fork_rng(devices=[]):
        for episode in range(episodes):
            episode_seed = derive_seed(seed, "evaluation episode", episode)
            for moment in play(env, policy, episode_seed, own_policy_seed=own_policy_seeds):
                each_step()
                moments += 1
                returns[episode] += moment.reward
                if len(observations) < KEPT_OBSERVATIONS:
                    observations.append(moment.obs)
                if record and episode == 0 and len(frames) < MAX_VIDEO_FRAMES:
                    frame = rendered_frame(env).copy()
                    frames.append(annotate(frame, moment.obs) if annotate else frame)
    return Evaluation(returns, frames, np.stack(observations), moments - episodes)
