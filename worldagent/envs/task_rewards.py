"""A dm_control task's rewards for recorded simulator states. Choose a renderer before importing."""

import numpy as np
from dm_control import suite

from worldagent.envs.control_suite import check_names
from worldagent.errors import UserError

# Where tasks put a goal or a terrain at a reset. A simulator state holds none of them.
_SCENE = ("geom_pos", "geom_size", "site_pos", "body_pos", "body_quat", "hfield_data")


class TaskRewards:
    def __init__(self, domain: str, task: str | None) -> None:
        check_names(domain, task)
        self._name = f"{domain}-{task}"
        self._env = suite.load(domain, task, task_kwargs={"random": 0})
        if not np.array_equal(self._new_scene(), self._new_scene()):
            raise UserError(
                f"{self._name} draws a goal for each episode, which `physics` does not hold, "
                "so its rewards cannot be recomputed"
            )

    def _new_scene(self) -> np.ndarray:
        self._env.reset()
        return np.concatenate([getattr(self._env.physics.model, name) for name in _SCENE], None)

    def __call__(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The reward [T] for arriving at each state [T, S] by its action [T, A] in [-1, 1]."""
        physics, bounds = self._env.physics, self._env.action_spec()
        if states.shape[1:] != (shape := physics.get_state().shape):
            raise UserError(
                f"physics has shape {states.shape}, but {self._name} has {shape[0]} a row"
            )
        controls = bounds.minimum + (bounds.maximum - bounds.minimum) * (actions + 1) / 2
        rewards = np.empty(len(states), np.float32)
        for row, (state, control) in enumerate(zip(states, controls, strict=True)):
            with physics.suppress_physics_errors(), physics.reset_context():
                physics.set_state(state)
            physics.set_control(control)  # Some tasks charge for it.
            rewards[row] = self._env.task.get_reward(physics)
        return rewards
