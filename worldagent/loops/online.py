"""Learning from experience as it is collected."""

import torch

from worldagent.config.resolve import agent_steps_per_update
from worldagent.loops.base import Loop, Parts
from worldagent.loops.collector import Collector
from worldagent.types import StateDict


class OnlineLoop(Loop):
    def __init__(self, parts: Parts, collector: Collector) -> None:
        super().__init__(parts)
        self.collector = collector

    @property
    def steps(self) -> int:
        return self.env_steps

    @property
    def env_steps(self) -> int:
        return self.collector.counts.env_steps

    @property
    def _may_evaluate(self) -> bool:
        """Two instances of a user's environment may drive one simulator."""
        return bool(self.config.domain) or self.collector.is_between_episodes

    def _advance(self) -> None:
        config, counts = self.config, self.collector.counts
        episode_return = self.collector.step()
        learning_steps = counts.agent_steps - config.explore.random_agent_steps
        if learning_steps > 0 and learning_steps % agent_steps_per_update(config) == 0:
            self._update()
        if episode_return is not None:
            self._latest_returns["return"] = episode_return
            errors = counts.physics_errors
            self._log({"train/return": episode_return, "train/physics_errors": errors})

    def _training_state(self) -> StateDict:
        own = {"collector": self.collector.state_dict(), "env_random": torch.get_rng_state()}
        return super()._training_state() | own

    def restore(self, networks: StateDict, training: StateDict) -> None:
        self.collector.load_state_dict(training["collector"])
        super().restore(networks, training)
        # Last, since an environment that acts again may draw from torch's generator.
        if "env_random" in training:
            torch.set_rng_state(training["env_random"])
