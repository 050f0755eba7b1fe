"""Episodes that teach nothing: playing them, scoring them, and what a run logs of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch

from worldagent.agent.policies import act_on_arrays
from worldagent.config.resolve import largest_discount
from worldagent.config.schema import SUCCESS, Config
from worldagent.envs.environments import Environments, Outcome, stack_observations
from worldagent.errors import UserError
from worldagent.machine import torch_threads
from worldagent.nets.inspection import inspect_encoder
from worldagent.nets.networks import Networks
from worldagent.seeds import derive_seed
from worldagent.training.rollout import Tally, info_means, logged_info
from worldagent.training.vitals import Vitals
from worldagent.types import Carry, Observation, Policy, StateDict

MAX_EPISODES = 100_000
MAX_VIDEO_FRAMES = 1000
KEPT_OBSERVATIONS = 128


class Moment(NamedTuple):
    """An observation in one of the environments, with the action and outcome that led to it."""

    env: int
    observation: Observation
    action: np.ndarray
    outcome: Outcome


def play(
    envs: Environments, policy: Policy, seeds: Sequence[int], *, own_policy_seeds: bool = True
) -> Iterator[Moment]:
    """One episode for each seed, side by side."""
    actions = envs.spec.actions
    carry = Carry.start(
        [derive_seed(seed, "policy") if own_policy_seeds else seed for seed in seeds], actions
    )
    envs.abandon()
    for index, seed in enumerate(seeds):
        envs.reset(index, seed)
        yield Moment(
            index,
            envs.latest[index],
            np.zeros(actions.size, np.float32),
            Outcome(0.0, False, False, 0, 0, {}),
        )
    running, is_first = list(range(len(seeds))), True
    while running:
        chosen, carry = act_on_arrays(
            policy, envs.observation(len(seeds)), carry, [is_first] * len(seeds)
        )
        outcomes = envs.step({index: chosen[index] for index in running})
        yield from (
            Moment(index, envs.latest[index], chosen[index], outcomes[index]) for index in running
        )
        running, is_first = [index for index in running if not outcomes[index].over], False
    envs.abandon()


class Evaluation(NamedTuple):
    returns: list[float]
    frames: list[np.ndarray]  # of the first episode
    observations: Observation  # the first few
    agent_steps: int  # in all episodes
    info: dict[str, dict[str, float]]
    vitals: Vitals

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def success(self) -> float | None:
        last = self.info.get("info", {})
        return next((last[name] for name in SUCCESS if name in last), None)


def check_episodes(episodes: int) -> None:
    if episodes > MAX_EPISODES:
        raise UserError(f"eval.episodes is {episodes:,}; the limit is {MAX_EPISODES:,}")


def evaluate(
    envs: Environments,
    policy: Policy,
    episodes: int,
    seed: int,
    *,
    record: bool = False,
    own_policy_seeds: bool = True,
    each_step: Callable[[], None] = lambda: None,
    annotate: Callable[[np.ndarray, Observation], np.ndarray] | None = None,
) -> Evaluation:
    """The same seed gives the same episodes, on any number of cores.

    `annotate` makes a video's frame from the rendered one and the observation.
    """
    seeds = [derive_seed(seed, "evaluation episode", episode) for episode in range(episodes)]
    tallies, moments, vitals = [Tally() for _ in seeds], 0, Vitals()
    frames: list[np.ndarray] = []
    observations: list[Observation] = []
    # A user's env may draw from torch's generator, which training depends on.
    with torch_threads(1), torch.random.fork_rng(devices=[]):
        for first in range(0, episodes, len(envs)):
            for moment in play(
                envs, policy, seeds[first : first + len(envs)], own_policy_seeds=own_policy_seeds
            ):
                each_step()
                moments += 1
                tallies[first + moment.env].add(moment.outcome)
                vitals.watch(first + moment.env, *moment[1:])
                if len(observations) < KEPT_OBSERVATIONS:
                    observations.append(moment.observation)
                if record and first + moment.env == 0 and len(frames) < MAX_VIDEO_FRAMES:
                    frame = envs.render()
                    frames.append(annotate(frame, moment.observation) if annotate else frame)
    returns, seen = [each.earned for each in tallies], stack_observations(observations)
    return Evaluation(returns, frames, seen, moments - episodes, info_means(tallies), vitals)


class Verdict(NamedTuple):
    """What a run logs of an evaluation."""

    values: StateDict
    text: str
    frames: list[np.ndarray]
    images: dict[str, np.ndarray]
    histograms: dict[str, np.ndarray]
    fps: float = 0
    score: float | None = None  # The weights with the highest are kept.


class Judge(Protocol):
    suits_the_end: bool  # whether the latest verdict can stand as a run's last

    def judge(self, weights: StateDict, each_step: Callable[[], None], *, is_last: bool) -> Verdict:
        """`each_step` is called often, and may raise to stop it."""


@dataclass
class Evaluator:
    """A run's evaluations. `policy` acts by `networks`, which are a copy of those that learn."""

    config: Config
    envs: Environments
    networks: Networks
    policy: Policy
    record_video: bool
    suits_the_end: bool = True

    def judge(self, weights: StateDict, each_step: Callable[[], None], *, is_last: bool) -> Verdict:
        self.networks.load_state_dict(weights)
        result = self._play(self.config.eval.episodes, each_step, record=self.record_video)
        values = {"eval/return": result.mean, "eval/returns": result.returns}
        pictures = inspect_encoder(self.networks.encoder, result.observations)
        text = f"evaluation return {result.mean:.1f}"
        text += "" if result.success is None else f", success {result.success:.0%}"
        values |= logged_info("eval", result.info)
        can_saturate, discount = self.envs.spec.actions.can_saturate, largest_discount(self.config)
        values |= result.vitals.measure(self.networks, discount, can_saturate=can_saturate)
        return Verdict(values, text, result.frames, *pictures, self.envs.fps, result.mean)

    def _play(self, episodes: int, each_step: Callable[[], None], *, record: bool) -> Evaluation:
        seed = self.config.eval.seed
        return evaluate(self.envs, self.policy, episodes, seed, record=record, each_step=each_step)
