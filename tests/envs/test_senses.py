import json
from enum import StrEnum
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box
from helpers import TESTS, make_env, rows, tiny
from recordings import loaded
from toys import Dot, Fixed, Robot, StateDot

import worldagent
from worldagent import Config
from worldagent.config import migrate
from worldagent.envs.senses import Senses
from worldagent.errors import UserError

IMAGE = Box(0, 255, (20, 20, 3), np.uint8)
BLACK = np.zeros((20, 20, 3), np.uint8)
ARM = spaces.Dict(gear=spaces.Discrete(2, start=1), speed=Box(-9, 9, (2,)))
NESTED = spaces.Dict(
    arm=ARM, eyes=spaces.Tuple([IMAGE, IMAGE]), orders=spaces.Sequence(spaces.Discrete(2))
)
SEEN = {"arm": {"gear": 2, "speed": [3, 4]}, "eyes": (BLACK + 7, BLACK + 9), "orders": ()}


def first(space, value, **settings):
    return make_env(Config(**settings), lambda: Fixed(space, value)).reset()[0]


@pytest.mark.parametrize(
    ("space", "top", "colours"),
    [
        (Box(0, 255, (45, 71, 3), np.uint8), np.s_[:4], 3),
        (Box(0, 255, (3, 64, 40), np.uint8), np.s_[:, :4], 3),
        (Box(0, 255, (8, 8), np.uint8), np.s_[:4], 1),
        (Box(0, 1, (1, 50, 50), np.float32), np.s_[:, :4], 1),
        (Box(-1, 1, (50, 50, 4), np.float64), np.s_[:4], 4),
        (Box(0, 4095, (50, 50, 1), np.uint16), np.s_[:4], 1),
        (Box(0, 255, (6, 16, 16), np.uint8), np.s_[:, :4], 6),
        (Box(0, 255, (16, 16, 9), np.uint8), np.s_[:4], 9),
        (Box(0, 255, (4, 16, 16, 3), np.uint8), np.s_[:, :4], 12),
        (Box(0, 255, (2, 3, 16, 16), np.uint8), np.s_[:, :, :4], 6),
        (Box(0, np.full((9, 9, 4), [255, 255, 255, 2], np.float32)), np.s_[:4], 4),
    ],
)
def test_images_of_any_layout_and_range_give_the_same_picture(space, top, colours):
    image = space.low.copy()
    image[top] = space.high[top]
    obs = first(space, image)
    assert obs.shape == (3, 32, 32, colours)
    assert (obs[:, 0] == 255).all() and (obs[:, -1] == 0).all()


@pytest.mark.parametrize(
    ("space", "near"), [(Box(0, np.inf, (8, 8)), 0.5), (Box(0, 65535, (8, 8, 1), np.uint16), 500)]
)
def test_depth_of_no_useful_range_still_tells_a_tenth_apart(space, near):
    levels = [first(space, np.full(space.shape, near * far, space.dtype)).max() for far in (1, 1.1)]
    assert 0 < levels[0] < levels[1] < 255


def test_signed_values_are_never_taken_for_depth():
    assert first(Box(-1e5, 1e5, (8, 8)), np.full((8, 8), -5e4)).max() == 64
    with pytest.raises(UserError, match="negative values; declare its range"):
        first(Box(-np.inf, np.inf, (8, 8, 1)), np.full((8, 8, 1), -0.5))


def test_text_and_stacked_cameras_stay_out_of_the_state():
    space = spaces.Dict(arm=ARM, eyes=Box(0, 255, (2, 20, 20, 3), np.uint8), order=spaces.Text(9))
    value = {"arm": SEEN["arm"], "eyes": np.stack([BLACK] * 2), "order": "go there"}
    assert first(space, value, observation="state").tolist() == [0, 1, 3, 4]
    assert first(space, value)["state"].tolist() == [0, 1, 3, 4]


def brightness(obs):
    return {name: part.tolist() if part.ndim == 1 else part.max() for name, part in obs.items()}


def test_every_entry_of_a_fixed_size_is_used_unless_some_are_picked():
    everything = {"image_eyes_0": 7, "image_eyes_1": 9, "state": [0, 1, 3, 4]}
    assert brightness(first(NESTED, SEEN)) == everything
    picked = first(NESTED, SEEN, parts=["eyes.1", "arm.speed"])
    assert brightness(picked) == {"image": 9, "state": [3, 4]}
    assert first(NESTED, SEEN, pixels={"source": "eyes.0"}).max() == 7
    assert first(NESTED, SEEN, observation="state").tolist() == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"parts": ["arm.sped"]}, "nearest: arm.speed"),
        ({"parts": ["arm"]}, "names no image"),
        ({"parts": ["eyes", "orders"]}, "orders"),
        ({"parts": ["eyes", "arm"], "observation": "state"}, "eyes.0"),
    ],
)
def test_a_part_that_cannot_be_used_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        first(NESTED, SEEN, **settings)


def test_a_rendering_hides_the_state_unless_it_is_asked_for():
    def env():
        return StateDot("rgb_array")

    assert make_env(Config(), env).reset()[0].shape == (3, 32, 32, 3)
    both = Config(pixels={"source": "render"}, parts=["observation"])
    assert list(make_env(both, env).reset()[0]) == ["image", "state"]


def test_a_run_of_format_1_goes_on_seeing_its_image_alone():
    stored = migrate.config({"seed": 0, "runtime.compile": True, "env": "Robot-v0"})
    pinned = {"one_part": stored["pinned.one_part"]}
    value = {"arm": SEEN["arm"], "eye": BLACK + 5}
    assert first(spaces.Dict(arm=ARM, eye=IMAGE), value, pinned=pinned).max() == 5


def test_episodes_of_format_1_are_evaluated_on_the_image_alone():
    def env():
        return Fixed(spaces.Dict(arm=ARM, eye=Dot.observation_space), value)

    value = {"arm": SEEN["arm"], "eye": BLACK[:16, :16]}
    config = Config(data=TESTS / "samples" / "episodes-1", steps=1, threads=1, eval={"episodes": 1})
    assert rows(worldagent.train(config, env))[-1]["eval/return"] == 0


@pytest.mark.parametrize("space", [Box(0, 255, (2, 2)), Box(0, 255, (20, 20, 3), np.uint8)])
def test_observations_are_copied(space):
    env = Fixed(space, np.zeros(space.shape, space.dtype))
    observation = "pixels" if space.dtype == np.uint8 else "state"
    obs = make_env(Config(observation=observation), lambda: env).reset()[0]
    env.value += 1
    assert not obs.any()


def test_stored_senses_read_what_the_spaces_did():
    space = spaces.Dict(
        {StrEnum("Key", ["arm"]).arm: type("Own", (Box,), {})(0, 1, (2,))},
        depth=Box(0, np.inf, (8, 8)),
        ranges=Box(-np.inf, np.float32([1, 2])),
        mixed=spaces.Tuple(
            [spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.MultiBinary([2, 2])]
        ),
        seed=0,
    )
    senses = Senses.of(space, Config(), can_render=False)
    torch.save(senses.stored(), "senses.pt")
    again, value = Senses.from_stored(torch.load("senses.pt"), Config()), space.sample()
    np.testing.assert_equal(again.read(value, None), senses.read(value, None))


def test_several_parts_go_through_the_whole_product(cli):
    run = worldagent.train(tiny(env="toys:Robot-v0"))
    error = cli("train", "--resume", run, "--steps", 110)[2]
    assert "image_cameras_1 3 x 16 x 16 x 1 from cameras.1; state 2 from lever" in error
    assert json.loads(cli("eval", run, "--json")[1])["mean"] == rows(run)[-1]["eval/return"]
    assert cli("eval", run, "--video", "robot.mp4", "--saliency")[0] == 0

    obs, _ = worldagent.make_env(run).reset(seed=0)
    assert worldagent.load_model(run).encode(obs).shape == (8 + 8 + 2,)
    assert cli("export", run, "--out", "robot.onnx")[0] == 0
    batch = {name: part[None] for name, part in obs.items()}
    (action,) = onnxruntime.InferenceSession("robot.onnx").run(None, batch)
    assert action[0] == pytest.approx(20 * worldagent.load(run).act(obs), abs=1e-3)

    assert cli("collect", run, "--episodes", 2, "--out", "episodes")[0] == 0
    for data in ("episodes", run):
        columns = loaded(data).columns
        front, wrist = (columns[f"observation.image_cameras_{n}"][:22, 0, 0, 0] > 0 for n in (0, 1))
        side = (front ^ wrist ^ (columns["observation.state"][:22, 1] > 0))[:-1]
        paid = (columns["action"][1:22, 0] > 0) == side
        inside = columns["position"][1:22] > 0
        assert (columns["reward"][1:22] == paid)[inside].all()
    flags = ["--env", "toys:Robot-v0", "--config", "debug", "--steps", 2, "--pixels.size", 16]
    assert cli("train", "--data", "episodes", *flags, "--logdir", "offline")[0] == 0
    assert Path("offline/videos").exists()


@pytest.mark.slow
def test_a_task_that_needs_two_cameras_and_a_vector_is_solved():
    settings = {"steps": 8000, "threads": 1, "eval": {"video": False, "every": 8000}}
    run = worldagent.train(Config(**settings, pixels={"size": 16}), Robot)
    assert rows(run)[-1]["eval/return"] >= 9  # Any two of the three give 5.
