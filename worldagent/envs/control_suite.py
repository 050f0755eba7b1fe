"""The DeepMind Control Suite with Gymnasium's API. Choose a renderer before importing this."""

import logging
from contextlib import nullcontext
from typing import Any

import gymnasium
import mujoco
import numpy as np
from dm_control import suite
from dm_control.mujoco import wrapper
from dm_control.rl.control import PhysicsError
from gymnasium.spaces import Box

from worldagent.envs.distractions import Distractions
from worldagent.envs.environments import resize
from worldagent.errors import RunError, UserError, unknown
from worldagent.types import IMAGE, STATE, Observation, Picture

RESET_ATTEMPTS = 10
THUMBNAIL_SIZE = 4
# Without these, shadows and reflections, a software renderer is about a hundred times as fast.
_PLAIN_QUALITY = {"offsamples": 0, "shadowsize": 0, "numslices": 8, "numstacks": 4, "numquads": 1}
_MAX_GEOMS = 2000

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


class ControlSuiteEnv(gymnasium.Env[None, np.ndarray]):
    """Observes nothing until it is asked, by `state` or `look`.

    `info["physics_errors"]` counts diverged simulations. Given a `host` of the same task, it draws
    through that one's cameras, and must close before it.
    """

    render_mode = "rgb_array"

    def __init__(
        self,
        domain: str,
        task: str,
        camera_id: int,
        zoom: float,
        video: Picture,
        distractions: Distractions | None,
        host: ControlSuiteEnv | None = None,
    ) -> None:
        self._host = host or self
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
        self.observation_space = gymnasium.Space()
        self._model, self._data = self.physics.model.ptr, self.physics.data.ptr
        self._warnings = self._data.warning.number
        self._substeps = round(self._env.control_timestep() / self.physics.timestep())
        self._splits_steps = self._model.opt.integrator != mujoco.mjtIntegrator.mjINT_RK4
        self._steps_left = 0
        self._state = np.zeros(0, np.float32)
        self._diverged = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[None, dict[str, Any]]:
        super().reset(seed=seed)
        for failures in range(RESET_ATTEMPTS):
            episode_seed = int(self.np_random.integers(2**32))
            self._env.task.random.seed(episode_seed)
            try:
                self._env.reset()
            except PhysicsError:
                continue
            if self._distractions:
                self._distractions.reset(episode_seed, self.physics.model.nmat)
            self._steps_left, self._diverged = self._env._step_limit, False
            return None, {"physics_errors": failures}
        raise RunError(f"the physics diverged in {RESET_ATTEMPTS} resets in a row")

    def step(self, action: np.ndarray) -> tuple[None, float, bool, bool, dict[str, Any]]:
        """dm_control's own step, to the bit, without the Python that takes most of its time."""
        if self._steps_left <= 0:
            raise gymnasium.error.ResetNeeded("the episode is over: call reset()")
        model, data, warnings = self._model, self._data, self._warnings.tobytes()
        data.ctrl[:] = action
        if self._splits_steps:  # Its first half was taken for the last observation.
            mujoco.mj_step2(model, data)
        mujoco.mj_step(model, data, self._substeps - self._splits_steps)
        mujoco.mj_step1(model, data)
        if self._warnings.tobytes() != warnings:
            self._steps_left, self._diverged = 0, True
            return None, 0.0, False, True, {"physics_errors": 1}
        self._steps_left -= 1
        if self._distractions:
            self._distractions.advance()
        # Only lqr has terminal states, and its actions are refused.
        return (
            None,
            float(self._env.task.get_reward(self.physics)),
            False,
            self._steps_left <= 0,
            {},
        )

    def state(self) -> np.ndarray:
        """The task's own observation or, once the physics has diverged, the last that was read."""
        if not self._diverged:
            parts = self._env.task.get_observation(self.physics).values()
            self._state = np.concatenate(list(parts), axis=None, dtype=np.float32)
        return self._state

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
            sky = self._distractions.background[:, ::-1]  # as from inside the cube
            seen = slice(len(sky) // 3, -(len(sky) // 3))  # by a camera that faces it
            truth["background"] = resize(sky[seen, seen], THUMBNAIL_SIZE).ravel()
        return truth

    def read(self, picture: Picture | None, _: None) -> Observation:
        """The pixels or, with no picture, the state."""
        return {IMAGE: self.look(picture)} if picture else {STATE: self.state()}

    def look(self, picture: Picture) -> np.ndarray:
        host = self._host
        if picture not in host._cameras:
            if self._camera_id >= (count := self.physics.model.ncam):
                raise UserError(
                    f"pixels.camera is {self._camera_id}, but this task has 0 to {count - 1}"
                )
            host._cameras[picture] = Camera(host.physics, self._camera_id, picture)
        return host._cameras[picture].render(self.physics, self._distractions)

    def render(self) -> Any:
        return self.look(self._video)

    def close(self) -> None:
        for camera in self._cameras.values():
            camera.close()
        self._cameras.clear()
        self.physics.free()


class Camera:
    """Draws any simulator of its task, through one OpenGL context.

    Each camera has its own buffers and quality, so a video never disturbs the observations.
    """

    def __init__(self, physics: Any, camera_id: int, picture: Picture) -> None:
        self._size = picture.size
        self._gl = physics.contexts.gl
        self._context = _make_context(physics, picture)
        self._terrain: np.ndarray | None = None  # that was last uploaded
        self._scene = mujoco.MjvScene(physics.model.ptr, _MAX_GEOMS)
        if picture.plain:
            self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
            self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        self._options = wrapper.MjvOption()
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._camera.fixedcamid = camera_id
        self._viewport = mujoco.MjrRect(0, 0, picture.size, picture.size)

    def render(self, physics: Any, distractions: Distractions | None) -> np.ndarray:
        """uint8 [size, size, 3]"""
        model, data = physics.model.ptr, physics.data.ptr
        everything = mujoco.mjtCatBit.mjCAT_ALL
        with distractions.recoloured(model) if distractions else nullcontext():
            mujoco.mjv_updateScene(
                model, data, self._options.ptr, None, self._camera, everything, self._scene
            )
        if distractions:
            distractions.move_camera(self._scene, subject=data.subtree_com[0])
        with self._gl.make_current() as gl:
            if distractions and distractions.backgrounds:
                gl.call(self._paint_sky, model, distractions.background)
            frame: np.ndarray = gl.call(self._draw, model)
        return frame

    def _paint_sky(self, model: Any, picture: np.ndarray) -> None:
        """A square texture shows on all six faces. The suite's own sky has room for it."""
        sky = model.tex_type.tolist().index(mujoco.mjtTexture.mjTEXTURE_SKYBOX)
        model.tex_height[sky] = model.tex_width[sky] = len(picture)
        model.tex_data[model.tex_adr[sky] :][: picture.size] = picture.ravel()
        mujoco.mjr_uploadTexture(model, self._context.ptr, sky)

    def _draw(self, model: Any) -> np.ndarray:
        if model.nhfield and not np.array_equal(model.hfield_data, self._terrain):  # type: ignore[arg-type]
            self._terrain = model.hfield_data.copy()
            for field in range(model.nhfield):
                mujoco.mjr_uploadHField(model, self._context.ptr, field)
        frame = np.empty((self._size, self._size, 3), np.uint8)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context.ptr)
        mujoco.mjr_render(self._viewport, self._scene, self._context.ptr)
        mujoco.mjr_readPixels(frame, None, self._viewport, self._context.ptr)
        return frame[::-1]

    def close(self) -> None:
        self._context.free()


def _make_context(physics: Any, picture: Picture) -> Any:
    """MuJoCo reads the quality and the buffer's size from the model when a context is made."""
    visual = physics.model.vis
    visual.global_.offwidth = visual.global_.offheight = picture.size
    stock = {name: getattr(visual.quality, name) for name in _PLAIN_QUALITY}
    for name, value in (_PLAIN_QUALITY if picture.plain else stock).items():
        setattr(visual.quality, name, value)
    context = wrapper.MjrContext(physics.model, physics.contexts.gl)
    for name, value in stock.items():
        setattr(visual.quality, name, value)
    return context
