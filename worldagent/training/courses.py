"""What the loop advances, and what each keeps in a checkpoint."""

from abc import ABC, abstractmethod
from functools import lru_cache
from pathlib import Path

import torch

from worldagent.config.resolve import (
    agent_steps_per_update,
    largest_discount,
    random_agent_steps,
)
from worldagent.config.schema import Config
from worldagent.data.on_disk import store_of
from worldagent.data.replay import Sampler
from worldagent.data.surveys import recent_windows, reward_size
from worldagent.runs import checkpoint
from worldagent.runs.checkpoint import Checkpoint
from worldagent.runs.folder import RunFolder
from worldagent.training.gpu import QueuedAgent
from worldagent.training.rollout import Collector, info_means, logged_info
from worldagent.types import Learner, Spec, StateDict

REWARD_SURVEY_EVERY = 50  # updates


class Course(ABC):
    """Offline training, online training or a search."""

    spec: Spec

    def __init__(self) -> None:
        self.metrics: dict[str, float] = {}  # the latest

    @property
    @abstractmethod
    def steps(self) -> int:
        """What the budget, the intervals and the schedules count."""

    @abstractmethod
    def counters(self) -> StateDict:
        """`env_steps` and `updates`."""

    @abstractmethod
    def advance(self) -> list[StateDict]:
        """Gives a row to log for each training episode that ends."""

    def make_way(self) -> bool:
        """For an evaluation that waits. Gives whether it may be played now."""
        return True

    @abstractmethod
    def weights(self) -> StateDict: ...

    @abstractmethod
    def save(self, path: Path, loop_state: StateDict | None) -> None:
        """Write a checkpoint: with `loop_state` one to resume from, and else the weights alone."""


class Offline(Course):
    """Learning from a replay that is already full."""

    def __init__(self, config: Config, agent: Learner, sampler: Sampler, folder: RunFolder) -> None:
        super().__init__()
        self.config, self.agent, self.sampler, self.replay = config, agent, sampler, sampler.replay
        self.spec = self.replay.spec
        self.store = store_of(folder.replay, self.replay)
        # By replay's count of rows, which offline never changes.
        self._reward_size = lru_cache(1)(
            lambda _: reward_size(sampler.replay, largest_discount(config))
        )

    @property
    def steps(self) -> int:
        return self.agent.updates

    def counters(self) -> StateDict:
        return {"env_steps": 0, "updates": self.agent.updates}

    def advance(self) -> list[StateDict]:
        self.learn()
        return []

    def learn(self) -> None:
        agent, replay = self.agent, self.replay
        if agent.updates % REWARD_SURVEY_EVERY == 0:
            agent.expect_rewards(replay.spec.reward_bound or self._reward_size(replay.count))
        self.metrics |= agent.update(self.sampler.sample(), self.steps)

    def weights(self) -> StateDict:
        return self.agent.weights()

    def save(self, path: Path, loop_state: StateDict | None) -> None:
        """In this order, the checkpoint on disk always has its replay."""
        config, recent, training = self.config, None, None
        if not config.why_no_model:
            recent = recent_windows(
                self.replay, self.agent.encode, offline=not self.counters()["env_steps"]
            )
        if loop_state:
            self.store.save()
            training = loop_state | self.training_state()
        env_steps = self.counters()["env_steps"]
        checkpoint.save(
            path, Checkpoint(config, self.replay.spec, env_steps, self.weights(), training, recent)
        )
        if loop_state:
            self.store.prune()

    def training_state(self) -> StateDict:
        return {
            "agent": self.agent.training_state(),
            "sampler": {"random": self.sampler.random.bit_generator.state},
            "replay_rows": self.replay.count,
        }

    def restore(self, weights: StateDict, training: StateDict) -> None:
        self.store.load(training["replay_rows"])
        self.sampler.random.bit_generator.state = training["sampler"]["random"]
        self.agent.restore(weights, training["agent"])


class Online(Offline):
    """Learning from experience as it is collected."""

    def __init__(
        self,
        config: Config,
        agent: Learner,
        sampler: Sampler,
        folder: RunFolder,
        collector: Collector,
    ) -> None:
        super().__init__(config, agent, sampler, folder)
        self.collector = collector
        self._update_every = agent_steps_per_update(config)
        self._random_agent_steps = random_agent_steps(config)
        self._updates_ahead = 0  # of the present rate, which a resume may have changed

    @property
    def steps(self) -> int:
        return self.collector.counts.env_steps

    def counters(self) -> StateDict:
        return {"env_steps": self.steps, "updates": self.agent.updates}

    def make_way(self) -> bool:
        return self.collector.make_way()

    def advance(self) -> list[StateDict]:
        collector, counts = self.collector, self.collector.counts
        if isinstance(self.agent, QueuedAgent) and self.agent.updates:
            self.agent.finished()  # No weights act unchecked. Acting would wait for them anyway.
            ended = collector.step(self._learn_what_is_due)  # A GPU learns while the envs step.
        else:
            ended = collector.step()
            self._learn_what_is_due()
        return [
            {"train/return": each.earned, "train/physics_errors": counts.physics_errors}
            | logged_info("train", info_means([each]))
            for each in ended
        ]

    def _learn_what_is_due(self) -> None:
        while self.agent.updates < self._updates_due() + self._updates_ahead:
            self.learn()

    def _updates_due(self) -> int:
        learning_steps = self.collector.counts.agent_steps - self._random_agent_steps
        return max(0, learning_steps) // self._update_every

    def training_state(self) -> StateDict:
        own = {"collector": self.collector.state_dict(), "env_random": torch.get_rng_state()}
        return super().training_state() | own

    def restore(self, weights: StateDict, training: StateDict) -> None:
        self.collector.load_state_dict(training["collector"])
        super().restore(weights, training)
        self._updates_ahead = self.agent.updates - self._updates_due()
        # Last, since an environment that acts again may draw from torch's generator.
        torch.set_rng_state(training["env_random"])
