"""Learning from experience as it is collected."""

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
        return super()._training_state() | {"collector": self.collector.state_dict()}

    def restore(self, networks: StateDict, training: StateDict) -> None:
        # First, since an environment that acts again may draw from torch's generator.
        self.collector.load_state_dict(training["collector"])
        super().restore(networks, training)
