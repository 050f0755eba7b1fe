"""Collecting experience into replay, and the tally of each episode."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
import torch

from worldagent.agent.policies import NoisyPolicy, RandomPolicy, act_on_arrays
from worldagent.config.resolve import action_repeat, random_agent_steps, restarted_envs
from worldagent.config.schedule import value_at
from worldagent.config.schema import SUCCESS, Config
from worldagent.data.replay import Replay
from worldagent.envs.environments import Environments, Outcome
from worldagent.errors import notify
from worldagent.seeds import derive_seed
from worldagent.types import Carry, Policy, StateDict


@dataclass
class Counts:
    env_steps: int = 0
    agent_steps: int = 0
    episodes: int = 0  # begun
    physics_errors: int = 0


@dataclass
class Tally:
    """Of one episode: its return, and the numbers in its `info`."""

    earned: float = 0.0
    last: dict[str, float] = field(default_factory=dict)
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, outcome: Outcome) -> None:
        self.earned += outcome.reward
        self.last |= outcome.info
        for name, value in outcome.info.items():
            self.sums[name] += value
            self.counts[name] += 1


def info_means(tallies: Sequence[Tally]) -> dict[str, dict[str, float]]:
    """Over episodes: of each number's last value, and of its mean within the episode."""
    groups = {
        "info": [each.last for each in tallies],
        "info_mean": [{n: each.sums[n] / each.counts[n] for n in each.last} for each in tallies],
    }
    names = dict.fromkeys(name for each in tallies for name in each.last)
    return {
        group: {name: _mean_of(name, episodes) for name in names}
        for group, episodes in groups.items()
        if names
    }


def _mean_of(name: str, episodes: list[dict[str, float]]) -> float:
    """Some environments mention success only when it happens."""
    values = [each.get(name, 0.0) for each in episodes if name in each or name in SUCCESS]
    return sum(values) / len(values)


def logged_info(stage: str, means: dict[str, dict[str, float]]) -> dict[str, float]:
    return {f"{stage}/{group}/{n}": each for group in means for n, each in means[group].items()}


@dataclass
class Underway:
    """An episode that has begun and not ended."""

    number: int
    longest: float  # agent steps, after which it is cut
    actions: list[np.ndarray] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)


class Collector:
    """Steps all environments by one call of the policy, and fills replay.

    An episode in progress is saved as its seed and actions, and restored by acting again.
    Environments that are lent also serve the evaluations.
    """

    def __init__(
        self,
        envs: Environments,
        policy: Policy,
        replay: Replay,
        config: Config,
        *,
        is_lent: bool = False,
    ) -> None:
        self._is_lent = is_lent
        # Two instances of a user's environment may drive one simulator, unless more are asked for.
        self._may_share = not config.domain and len(envs) == 1
        self.counts = Counts()
        self._envs, self._policy, self._replay = envs, policy, replay
        self._seed, self._noise = config.seed, config.explore.noise
        # A trained agent fills replay for its first update better than random actions would.
        self._random_agent_steps = 0 if config.init else random_agent_steps(config)
        self._restarted = range(len(envs) - restarted_envs(config), len(envs))
        self._restart_after, self._repeat = config.explore.restart_after, action_repeat(config)
        seeds = [derive_seed(config.seed, "training policy", index) for index in range(len(envs))]
        self._carry = Carry.start(seeds, envs.spec.actions)
        self._episodes: list[Underway | None] = [None] * len(envs)

    def make_way(self) -> bool:
        """One episode is waited for. Several never end at once, so they are cut if need be."""
        if self._may_share and any(self._episodes):
            return False
        if self._is_lent:
            self._episodes = [None] * len(self._envs)
        return True

    def step(self, when_chosen: Callable[[], None] = lambda: None) -> list[Tally]:
        """Take one agent step in every environment. Gives the episodes that end.

        `when_chosen` is called once the step is counted, and before the environments take it.
        """
        envs, counts = self._envs, self.counts
        is_first = [episode is None for episode in self._episodes]
        episodes = {
            index: episode or self._begin_episode(index)
            for index, episode in enumerate(self._episodes)
            if episode or envs.can_reset(index)
        }
        actions, self._carry = act_on_arrays(
            self._explorer(), envs.observation(), self._carry, is_first
        )
        counts.agent_steps += len(episodes)
        when_chosen()
        ended = []
        for index, outcome in envs.step({index: actions[index] for index in episodes}).items():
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
            episode.tally.add(outcome)
            is_cut = len(episode.actions) >= episode.longest
            self._episodes[index] = None if outcome.over or is_cut else episode
            ended += [episode.tally] if outcome.over else []
        return ended

    def _explorer(self) -> Policy:
        actions = self._envs.spec.actions
        if self.counts.agent_steps < self._random_agent_steps:
            return RandomPolicy(actions)
        if not self._noise:
            return self._policy
        return NoisyPolicy(self._policy, actions, value_at(self._noise, self.counts.env_steps))

    def _begin_episode(self, index: int) -> Underway:
        self.counts.episodes += 1
        short = value_at(self._restart_after, self.counts.env_steps) / self._repeat
        episode = Underway(self.counts.episodes, short if index in self._restarted else math.inf)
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
                "longest": episode.longest,
                "actions": torch.tensor(np.stack(episode.actions)),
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
        if not self._envs.can_repeat:
            return
        self._episodes = [
            saved and self._act_again(index, saved) for index, saved in enumerate(state["episodes"])
        ]
        if sum(map(bool, self._episodes)) < sum(map(bool, state["episodes"])):
            notify("The environment did not repeat an episode in progress, so a new one begins.")

    def _act_again(self, index: int, saved: StateDict) -> Underway | None:
        episode = Underway(saved["number"], saved["longest"], list(saved["actions"].numpy()))
        self._reset(index, episode)
        for action in episode.actions:
            episode.tally.add(outcome := self._envs.step({index: action})[index])
            if outcome.over:
                return None
        seen = self._envs.latest[index]
        same = all(
            np.array_equal(seen[name], part.numpy()) for name, part in saved["observation"].items()
        )
        return episode if same else None
