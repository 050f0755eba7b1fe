import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box
from helpers import make_env, rows, tiny
from toys import Dot, StateDot

import worldagent
from worldagent import Config
from worldagent.errors import UserError

UNIT = Box(-1, 1, (1,))
IMAGE = Box(0, 255, (20, 20, 3), np.uint8)
BLACK = np.zeros((20, 20, 3), np.uint8)


class Fixed(gymnasium.Env):
    def __init__(self, space, value, action_space=UNIT, reward=0.0):
        self.observation_space, self.action_space = space, action_space
        self.value, self.reward = value, reward

    def reset(self, *, seed=None, options=None):
        return self.value, {}

    def step(self, action):
        self.action = action
        return self.value, self.reward, False, False, {}


def wrap(env, **settings):
    return make_env(Config(**settings), lambda: env)


@pytest.mark.parametrize(
    ("space", "bright", "colours"),
    [
        (Box(0, 255, (45, 71, 3), np.uint8), 255, 3),
        (Box(0, 255, (3, 64, 40), np.uint8), 255, 3),
        (Box(0, 255, (8, 8), np.uint8), 255, 1),
        (Box(0, 1, (1, 50, 50), np.float32), 1, 1),
        (Box(-1, 1, (50, 50, 4), np.float64), 1, 4),
        (Box(0, 4095, (50, 50, 1), np.uint16), 4095, 1),
    ],
)
def test_images_of_any_layout_and_range_give_the_same_picture(space, bright, colours):
    image = space.low.copy()
    top = image[:, :4] if space.shape[0] <= 3 else image[:4]
    top[...] = bright
    obs = wrap(Fixed(space, image)).reset()[0]
    assert obs.shape == (3, 32, 32, colours)
    assert (obs[:, 0] == 255).all() and (obs[:, -1] == 0).all()


def test_a_dict_gives_its_image_or_its_other_entries():
    space = spaces.Dict(camera=IMAGE, gear=spaces.Discrete(2), speed=Box(-9, 9, (2,)))
    env = Fixed(space, {"camera": BLACK + 7, "gear": 1, "speed": np.array([3, 4], np.float32)})
    assert (wrap(env).reset()[0] == 7).all()
    assert wrap(env, observation="state").reset()[0].tolist() == [0, 1, 3, 4]


def test_one_of_several_images_must_be_chosen():
    env = Fixed(spaces.Dict(left=IMAGE, right=IMAGE), {"left": BLACK, "right": BLACK + 9})
    with pytest.raises(UserError, match=r"pixels\.source"):
        wrap(env)
    assert (wrap(env, pixels={"source": "right"}).reset()[0] == 9).all()


@pytest.mark.parametrize(("space", "observation"), [(IMAGE, "pixels"), (Box(0, 9, (2,)), "state")])
def test_observations_are_copied(space, observation):
    env = Fixed(space, np.zeros(space.shape, space.dtype))
    obs = wrap(env, observation=observation).reset()[0]
    env.value += 1
    assert not obs.any()


def test_actions_are_mapped_to_any_shape_and_bounds():
    bounds = Box(np.array([[0.0, -3], [10, 5]]), np.array([[1.0, -1], [30, 5]]), dtype=np.float64)
    env = Fixed(IMAGE, BLACK, bounds)
    assert wrap(env).step(np.array([-1, 1, 0.5, 0]))[4]["env_steps"] == 1
    assert env.action.tolist() == [[0, -1], [25, 5]]


class OldGym:
    action_space = UNIT

    def step(self, action):
        return 0, 0, False, {}


class OldReset(Dot):
    def reset(self):
        return self.observe()


class OldStep(Dot):
    def step(self, action):
        return self.observe(), 0, False, {}


@pytest.mark.parametrize(
    ("env", "observation", "message"),
    [
        (Fixed(IMAGE, BLACK, spaces.Discrete(2)), "pixels", "Discrete"),
        (Fixed(IMAGE, BLACK, Box(-np.inf, 1, (1,))), "pixels", "unbounded"),
        (Fixed(IMAGE, BLACK[:10]), "pixels", r"shape \(10, 20, 3\)"),
        (Fixed(IMAGE, BLACK / 255), "pixels", "float64 image"),
        (Fixed(Box(0, 1, (20, 20, 3)), BLACK + 200.0), "pixels", "from 200 to 200"),
        (Fixed(Box(0, np.inf, (20, 20, 3)), BLACK), "pixels", "declare its range"),
        (Fixed(UNIT, np.zeros(1)), "pixels", "set observation to state"),
        (Fixed(IMAGE, BLACK), "state", "set observation to pixels"),
        (Fixed(spaces.Sequence(UNIT), ()), "state", "Sequence"),
        (Fixed(UNIT, np.zeros(3)), "state", "gave 3 values"),
        (Fixed(UNIT, np.array([np.nan])), "state", "not finite"),
        (Fixed(UNIT, np.zeros(1), reward=np.inf), "state", "reward of inf"),
        (OldGym(), "pixels", "shimmy"),
        (OldReset(), "pixels", "shimmy"),
        (OldStep(), "pixels", "shimmy"),
    ],
)
def test_an_unusable_env_is_refused_by_name_before_a_folder_is_made(
    env, observation, message, tmp_path
):
    with pytest.raises(UserError, match=message):
        worldagent.train(tiny(observation=observation), lambda: env)
    assert not list(tmp_path.iterdir())


def test_an_endless_env_is_cut_by_the_time_limit():
    config = tiny(observation="state", time_limit=30)
    run = worldagent.train(config, lambda: Fixed(UNIT, np.zeros(1), reward=1.0))
    assert rows(run)[-1]["eval/returns"] == [30]


def test_a_render_that_fails_costs_only_the_videos(capsys):
    class Blind(StateDot):
        def render(self):
            raise RuntimeError("no display")

    run = worldagent.train(tiny(observation="state", eval__video=True), lambda: Blind("rgb_array"))
    assert "no videos: no display" in capsys.readouterr().err and rows(run, "eval/return")


def test_one_env_cannot_serve_both_training_and_evaluation():
    env = Dot()
    with pytest.raises(UserError, match="new environment"):
        worldagent.train(tiny(), lambda: env)


@pytest.mark.parametrize("name", ["Pendulum-v1", "toys:StateDot-v0"])
def test_pixels_come_from_render_where_the_observation_is_a_state(name):
    run = worldagent.train(tiny(env=name, steps=60, time_limit=20, eval__video=True))
    assert worldagent.make_env(run).reset(seed=0)[0].std() > 5
    assert (run / "videos" / "000000060.mp4").stat().st_size > 1000


def test_a_run_on_a_function_loads_and_needs_the_function_again():
    run = worldagent.train(tiny(observation="state", checkpoint__keep_at=[60, 80]), StateDot)
    with pytest.raises(ValueError, match="env_fn"):
        worldagent.make_env(run)
    obs, _ = worldagent.make_env(run, StateDot).reset(seed=0)
    shorter = worldagent.train(tiny(observation="state", steps=60), StateDot)
    early, late = (worldagent.load(path).act(obs) for path in sorted((run / "weights").iterdir()))
    assert early == worldagent.load(shorter).act(obs) != late
