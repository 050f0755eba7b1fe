"""Learning from a replay that is already full."""

from worldagent.loops.base import Loop


class OfflineLoop(Loop):
    @property
    def steps(self) -> int:
        return self.agent.updates

    @property
    def env_steps(self) -> int:
        return 0

    def _advance(self) -> None:
        self._update()
