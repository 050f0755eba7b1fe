"""A policy in environments: collecting experience, and playing episodes that teach nothing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from worldagent.agent.policies import NoisyPolicy, RandomPolicy, act_on_arrays
from worldagent.config.schedule import value_at
from worldagent.config.schema import Config
from worldagent.data.replay import Replay
from worldagent.envs.environments import Environments, Outcome, stack_observations
from worldagent.envs.gymnasium_envs import rendered_frame
from worldagent.errors import UserError, notify
from worldagent.machine import torch_threads
from worldagent.nets.inspection import inspect_encoder
from worldagent.nets.networks import Networks
from worldagent.seeds import derive_seed
from worldagent.types import Carry, Observation, Policy, StateDict

MAX_EPISODES = 100_000
MAX_VIDEO_FRAMES = 1000
KEPT_OBSERVATIONS = 128


@dataclass
class Counts:
    env_steps: int = 0
    agent_steps: int = 0
    episodes: int = 0  # begun
    physics_errors: int = 0


@dataclass
class Underway:
    """An episode that has begun and not ended."""

    number: int
    actions: list[np.ndarray] = field(default_factory=list)
    earned: float = 0.0


class Collector:
    """Steps all environments by one call of the policy, and fills replay.

    An episode in progress is saved as its seed and actions, and restored by acting again.
    """

    def __init__(self, envs: Environments, policy: Policy, replay: Replay, config: Config) -> None:
        self.counts = Counts()
        self._envs, self._policy, self._replay = envs, policy, replay
        self._seed, self._noise = config.seed, config.explore.noise
        # A trained agent fills replay for its first update better than random actions would.
        self._random_agent_steps = 0 if config.init else config.explore.random_agent_steps
        seeds = [derive_seed(config.seed, "training policy", index) for index in range(len(envs))]
        self._carry = Carry.start(seeds, envs.spec.actions)
        self._episodes: list[Underway | None] = [None] * len(envs)

    @property
    def is_between_episodes(self) -> bool:
        return not any(self._episodes)

    def step(self) -> list[float]:
        """Take one agent step in every environment. Gives the returns of the episodes that end."""
        envs, counts = self._envs, self.counts
        is_first = [episode is None for episode in self._episodes]
        episodes = [
            episode or self._begin_episode(index) for index, episode in enumerate(self._episodes)
        ]
        actions, self._carry = act_on_arrays(
            self._explorer(), envs.observation(), self._carry, is_first
        )
        returns = []
        for index, outcome in envs.step(dict(enumerate(actions))).items():
            counts.agent_steps += 1
            counts.env_steps += outcome.env_steps
            counts.physics_errors += outcome.physics_errors
            if not outcome.physics_errors:  # What a diverged step shows is not worth keeping.
                self._replay.add(
                    actions[index],
                    outcome.reward,
                    envs.latest[index],
                    index,
                    terminal=outcome.terminal,
                )
            episode = episodes[index]
            episode.actions.append(actions[index])
            episode.earned += outcome.reward
            self._episodes[index] = None if outcome.over else episode
            returns += [episode.earned] if outcome.over else []
        return returns

    def _explorer(self) -> Policy:
        actions = self._envs.spec.actions
        if self.counts.agent_steps < self._random_agent_steps:
            return RandomPolicy(actions)
        if not self._noise:
            return self._policy
        return NoisyPolicy(self._policy, actions, value_at(self._noise, self.counts.env_steps))

    def _begin_episode(self, index: int) -> Underway:
        self.counts.episodes += 1
        episode = Underway(self.counts.episodes)
        self.counts.physics_errors += self._reset(index, episode)
        self._replay.start_episode(self._envs.latest[index], index)
        return episode

    def _reset(self, index: int, episode: Underway) -> int:
        return self._envs.reset(index, derive_seed(self._seed, "training episode", episode.number))

    def state_dict(self) -> StateDict:
        episodes = [
            episode
            and {
                "number": episode.number,
                "actions": torch.tensor(np.stack(episode.actions)),
                "return": episode.earned,
                "observation": {name: torch.tensor(part) for name, part in latest.items()},
            }
            for episode, latest in zip(self._episodes, self._envs.latest, strict=True)
        ]
        carry = self._carry._asdict() | {
            "random": [each.get_state() for each in self._carry.random]
        }
        return {"counts": asdict(self.counts), "carry": carry, "episodes": episodes}

    def load_state_dict(self, state: StateDict) -> None:
        self.counts = Counts(**state["counts"])
        generators = [torch.Generator().set_state(each) for each in state["carry"]["random"]]
        self._carry = Carry(**state["carry"] | {"random": generators})
        self._episodes = [
            saved and self._act_again(index, saved) for index, saved in enumerate(state["episodes"])
        ]
        if sum(map(bool, self._episodes)) < sum(map(bool, state["episodes"])):
            notify("The environment did not repeat an episode in progress, so a new one begins.")

    def _act_again(self, index: int, saved: StateDict) -> Underway | None:
        episode = Underway(saved["number"], list(saved["actions"].numpy()), saved["return"])
        self._reset(index, episode)
        if any(self._envs.step({index: action})[index].over for action in episode.actions):
            return None
        seen = self._envs.latest[index]
        same = all(
            np.array_equal(seen[name], part.numpy()) for name, part in saved["observation"].items()
        )
        return episode if same else None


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
    for index, seed in enumerate(seeds):
        envs.reset(index, seed)
        yield Moment(
            index,
            envs.latest[index],
            np.zeros(actions.size, np.float32),
            Outcome(0.0, False, False, 0, 0),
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


class Evaluation(NamedTuple):
    returns: list[float]
    frames: list[np.ndarray]  # of the first episode
    observations: Observation  # the first few
    agent_steps: int  # in all episodes

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))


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
    returns, moments = [0.0] * episodes, 0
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
                returns[first + moment.env] += moment.outcome.reward
                if len(observations) < KEPT_OBSERVATIONS:
                    observations.append(moment.observation)
                if record and first + moment.env == 0 and len(frames) < MAX_VIDEO_FRAMES:
                    frame = rendered_frame(envs.members[0]).copy()
                    frames.append(annotate(frame, moment.observation) if annotate else frame)
    return Evaluation(returns, frames, stack_observations(observations), moments - episodes)


class Verdict(NamedTuple):
    """What a run logs of an evaluation."""

    values: StateDict
    text: str
    frames: list[np.ndarray]
    images: dict[str, np.ndarray]
    histograms: dict[str, np.ndarray]


@dataclass
class Evaluator:
    """A run's evaluations. `policy` acts by `networks`, which are a copy of those that learn."""

    config: Config
    envs: Environments
    networks: Networks
    policy: Policy
    record_video: bool
    suits_the_end: bool = True  # whether the latest evaluation can stand as a run's last

    def judge(self, weights: StateDict, each_step: Callable[[], None], *, is_last: bool) -> Verdict:
        self.networks.load_state_dict(weights)
        result = self._play(self.config.eval.episodes, each_step, record=self.record_video)
        values = {"eval/return": result.mean, "eval/returns": result.returns}
        pictures = inspect_encoder(self.networks.encoder, result.observations)
        return Verdict(values, f"evaluation return {result.mean:.1f}", result.frames, *pictures)

    def _play(self, episodes: int, each_step: Callable[[], None], *, record: bool) -> Evaluation:
        return evaluate(
            self.envs, self.policy, episodes, self.config.seed, record=record, each_step=each_step
        )
