"""The DeepMind Control Suite with Gymnasium's API. Choose a renderer before importing this."""

import logging
from typing import Any

import gymnasium
import mujoco
import numpy as np
from dm_control import suite
from dm_control.rl.control import PhysicsError
from gymnasium.spaces import Box

from worldagent.envs.camera import Camera
from worldagent.envs.distractions.distractions import Distractions
from worldagent.envs.images import resize
from worldagent.errors import RunError, UserError, unknown
from worldagent.types import Picture

RESET_ATTEMPTS = 10
THUMBNAIL_SIZE = 4

# MuJoCo's warnings, about its own models' deprecated attributes, mean nothing to a user.
# Physics errors are counted instead.
logging.getLogger("absl").setLevel(logging.ERROR)


def check_names(domain: str, task: str | None) -> None:
    if domain not in suite.TASKS_BY_DOMAIN:
        raise unknown("domain", domain, suite.TASKS_BY_DOMAIN)
    tasks = suite.TASKS_BY_DOMAIN[domain]
    if task is None:
        raise UserError(f"--domain {domain} needs --task, one of: {', '.join(tasks)}")
    if task not in tasks:
        raise unknown(f"{domain} task", task, tasks)


class ControlSuiteEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    """Observes the task's state. `info["physics_errors"]` counts diverged simulations."""

    render_mode = "rgb_array"

    def __init__(
        self,
        domain: str,
        task: str,
        camera_id: int,
        zoom: float,
        video: Picture,
        distractions: Distractions | None,
    ) -> None:
        self._distractions = distractions
        self._env = suite.load(domain, task, task_kwargs={"random": 0})
        self.physics = self._env.physics
        if zoom != 1:
            half_angles = np.radians(self.physics.model.cam_fovy) / 2
            self.physics.model.cam_fovy[:] = 2 * np.degrees(np.arctan(np.tan(half_angles) / zoom))
        self._camera_id = camera_id
        self._video = video
        self._cameras: dict[Picture, Camera] = {}
        self.metadata = {
            "render_modes": ["rgb_array"],
            "render_fps": 1 / self._env.control_timestep(),
        }
        bounds = self._env.action_spec()
        self.action_space = Box(bounds.minimum, bounds.maximum, dtype=np.float64)
        size = sum(int(np.prod(part.shape)) for part in self._env.observation_spec().values())
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float32)
        self._obs = np.zeros(size, np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        for failures in range(RESET_ATTEMPTS):
            episode_seed = int(self.np_random.integers(2**32))
            self._env.task.random.seed(episode_seed)
            try:
                self._keep(self._env.reset().observation)
            except PhysicsError:
                continue
            for camera in self._cameras.values():
                camera.upload_terrain()
            if self._distractions:
                self._distractions.reset(episode_seed, self.physics.model.nmat)
            return self._obs, {"physics_errors": failures}
        raise RunError(f"the physics diverged in {RESET_ATTEMPTS} resets in a row")

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        try:
            outcome = self._env.step(action)
        except PhysicsError:
            return self._obs, 0.0, False, True, {"physics_errors": 1}
        if outcome.first():
            raise gymnasium.error.ResetNeeded("the episode is over: call reset()")
        self._keep(outcome.observation)
        if self._distractions:
            self._distractions.advance()
        terminated = bool(outcome.last() and outcome.discount == 0)
        return self._obs, float(outcome.reward), terminated, outcome.last() and not terminated, {}

    def _keep(self, parts: dict[str, np.ndarray]) -> None:
        self._obs = np.concatenate(list(parts.values()), axis=None, dtype=np.float32)

    def truth_for_probes(self) -> dict[str, np.ndarray]:
        """The joints and any background. The agent never sees these.

        Joints that spin freely count by sine and cosine. Unbounded horizontal travel, which a
        following camera cannot see, is left out.
        """
        model, data = self.physics.model, self.physics.data
        positions = []
        for joint, values in enumerate(np.split(data.qpos, model.jnt_qposadr[1:])):
            kind, unlimited = mujoco.mjtJoint(model.jnt_type[joint]), not model.jnt_limited[joint]
            if kind == kind.mjJNT_HINGE and unlimited:
                positions += [np.sin(values), np.cos(values)]
            elif kind == kind.mjJNT_FREE:
                positions.append(values[2:])
            elif not (kind == kind.mjJNT_SLIDE and unlimited and model.jnt_axis[joint, 2] == 0):
                positions.append(values)
        truth = {"positions": np.concatenate(positions), "velocities": data.qvel.copy()}
        if self._distractions and self._distractions.backgrounds:
            truth["background"] = resize(self._distractions.background, THUMBNAIL_SIZE).ravel()
        return truth

    def look(self, picture: Picture) -> np.ndarray:
        if picture not in self._cameras:
            if self._camera_id >= (count := self.physics.model.ncam):
                raise UserError(
                    f"pixels.camera is {self._camera_id}, but this task has 0 to {count - 1}"
                )
            self._cameras[picture] = Camera(
                self.physics, self._camera_id, picture, self._distractions
            )
        return self._cameras[picture].render()

    def render(self) -> Any:
        return self.look(self._video)

    def close(self) -> None:
        for camera in self._cameras.values():
            camera.close()
        self._cameras.clear()
        self.physics.free()
