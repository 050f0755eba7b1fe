"""What matters reaches the agent: it lies in the frame, and the whole frame is read."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from dm_control import suite
from gymnasium.spaces import Box
from helpers import spec_of, tiny
from toys import Pointing

import worldagent
from worldagent import build
from worldagent.config.load import preset_names, read_configs
from worldagent.config.resolve import camera, zoom
from worldagent.config.settings import labelled, validate
from worldagent.types import IMAGE

# Geoms and sites that a reward reads. A domain that is not listed must keep the stock view.
REWARDED = {
    "cartpole": ("cart", "pole"),
    "finger": ("cap", "tip", "target"),
    "reacher": ("finger", "target"),
}


def views(domain, task):
    """The cameras and zooms of every preset, and of none."""
    presets = [
        {},
        *(read_configs([Path(name)]) for name in preset_names()),
    ]
    named = labelled({"domain": domain, "task": task}, "test")
    configs = (validate(each | named) for each in presets if "imitation.head" not in each)
    return {(camera(config), zoom(config)) for config in configs}


def corners(physics, prefixes):
    """The ends of each part's three axes."""
    model, data, points = physics.model, physics.data, []
    for kind, count in (("geom", model.ngeom), ("site", model.nsite)):
        for index in range(count):
            if model.id2name(index, kind).startswith(prefixes):
                radius, *rest = size = getattr(model, f"{kind}_size")[index]
                is_box = getattr(model, f"{kind}_type")[index] == 6
                reach = size if is_box else np.array([radius, radius, radius + rest[0]])
                axes = (getattr(data, f"{kind}_xmat")[index].reshape(3, 3) * reach).T
                points += [getattr(data, f"{kind}_xpos")[index] + side * axes for side in (-1, 1)]
    return np.concatenate(points)


def in_frame(physics, points, camera_id, magnification):
    local = (points - physics.data.cam_xpos[camera_id]) @ physics.data.cam_xmat[camera_id].reshape(
        3, 3
    )
    half = np.tan(np.radians(physics.model.cam_fovy[camera_id]) / 2) / magnification
    return np.abs(local[:, :2]).max(1) <= -local[:, 2] * half


@pytest.mark.parametrize("domain", suite.TASKS_BY_DOMAIN)
def test_every_preset_shows_what_the_reward_depends_on(domain):
    stock, random = (2 if domain == "quadruped" else 0, 1), np.random.default_rng(0)
    for task in suite.TASKS_BY_DOMAIN[domain]:
        if not (others := views(domain, task) - {stock}):
            continue
        assert domain in REWARDED, f"{domain}-{task} is filmed by {others}"
        env = suite.load(domain, task, task_kwargs={"random": 0})
        for _ in range(100):
            env.reset()
            with (physics := env.physics).reset_context():
                physics.data.qpos[:] = random.uniform(-np.pi, np.pi, physics.model.nq)
                low, high = np.where(
                    physics.model.jnt_limited, physics.model.jnt_range.T, [[-4], [4]]
                )
                physics.data.qpos[:] = physics.data.qpos.clip(low, high)
            points = corners(physics, REWARDED[domain])
            for view in others:
                assert in_frame(physics, points, *view)[in_frame(physics, points, *stock)].all()


@pytest.mark.parametrize(
    ("network", "sizes"),
    [
        ({"network": "patches"}, [17, 18, 19]),
        ({"network": "palette"}, [18, 50, 52, 71]),
        ({"network": "lip"}, [17, 20]),
        ({"network": "resnet"}, [17, 18]),
        ({"network": "plain", "strides": (2, 1)}, [17, 18, 19]),
        ({"network": "plain", "strides": (3, 2)}, [28, 29, 32]),
    ],
)
def test_the_latent_depends_on_the_frames_outermost_rows_and_columns(network, sizes):
    for size in sizes:
        config = tiny(pixels__size=size, **{f"encoder__{k}": v for k, v in network.items()})
        spec = spec_of((3, size, size, 3), action_size=1, reward_bound=0)
        encoder = build.build_networks(config, spec, torch.device("cpu")).encoder.parts[IMAGE]
        obs = torch.randint(256, (5, *spec.parts[IMAGE]), dtype=torch.uint8)
        obs[1:] = obs[0]
        obs[1, :, 0] = obs[2, :, -1] = obs[3, :, :, 0] = obs[4, :, :, -1] = 255
        encoder.track(obs)
        latents = encoder(obs).mean
        assert (latents[1:] - latents[0]).abs().amax(1).min() > 1e-4


@pytest.mark.slow
def test_a_cue_in_the_last_column_is_learned():
    class Margin(Pointing):
        observation_space = Box(0, 255, (17, 17, 1), np.uint8)

        def observe(self):
            frame = np.zeros((17, 17, 1), np.uint8)
            frame[:, -1] = 255 * (self.side > 0)
            return frame

    learning = {"training__update_every": 1, "pixels__shift": 0, "sac__discount": 0.5}
    run = worldagent.train(tiny(pixels__size=17, pixels__stack=1, steps=400, **learning), Margin)
    policy = worldagent.load(run)
    with closing(worldagent.make_env(run, Margin)) as env:
        for seed in range(6):
            action = policy.act(env.reset(seed=seed)[0])
            assert action[0] * env.unwrapped.side > 0.25
