"""How each dm_control task is stepped and filmed. Nothing else differs between tasks."""

from typing import NamedTuple


class Protocol(NamedTuple):
    action_repeat: int = 4
    camera: int = 0
    zoom: float = 1.0


# By domain or by domain-task. Those that are not listed take the defaults above.
PUBLISHED = {
    "cartpole": Protocol(action_repeat=8),
    "finger": Protocol(action_repeat=2),
    "quadruped": Protocol(camera=2),
    "walker": Protocol(action_repeat=2),
}
# No zoom may cut off what the reward depends on.
TUNED = PUBLISHED | {
    "cartpole": Protocol(action_repeat=8, camera=1, zoom=0.75),
    "finger": Protocol(action_repeat=1),
    "finger-spin": Protocol(action_repeat=1, zoom=1.2),
    "reacher": Protocol(action_repeat=8, zoom=1.2),
    "walker": Protocol(),
}
