import json
import math

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import rows, tiny
from toys import Buttons, Reach, StateDot

import worldagent
from worldagent import Config
from worldagent.actions import kind_from_stored, kind_of, stored_kind
from worldagent.actions.beta import StretchedBeta

SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 1, 4], start=[5, 0, -2]),
    spaces.MultiDiscrete([[2, 3], [3, 2]], dtype=np.int32),
    spaces.MultiBinary([1, 3]),
    spaces.Box(-2, 1, (2,), np.int32),
]
DIALS = kind_of(spaces.MultiDiscrete([2, 3]))


def generators(count):
    return [torch.Generator().manual_seed(seed) for seed in range(count)]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_random_actions_lie_in_the_space_and_cover_it_evenly(space):
    kind = kind_from_stored(stored_kind(kind_of(space)))
    actions = kind.random(generators(3000))
    own = [kind.to_env(action) for action in actions.numpy()]
    assert all(each in space and each.dtype == space.dtype for each in own)
    assert kind.as_layer()(actions).tolist() == np.array(own).tolist()
    _, counts = np.unique(np.reshape(own, (3000, -1)), axis=0, return_counts=True)
    low, high = np.array(kind.bounds)
    assert len(counts) == np.prod(high - low + 1) and counts.max() < 2 * counts.min()


def test_a_single_choice_can_be_a_key():
    assert {0: "left", 1: "right"}[kind_of(spaces.Discrete(2)).to_env(np.array([0, 1]))] == "right"


def test_choices_are_drawn_by_their_probabilities_and_know_their_entropy():
    probs = torch.tensor([0.2, 0.8, 0.5, 0.3, 0.2])
    choices = DIALS.distribution(probs.log().expand(4000, -1))
    sample, log_prob = choices.sample()
    for actions in (sample, choices.draw(generators(4000))):
        assert actions.mean(0) == pytest.approx(probs, abs=0.03)
    assert log_prob[0].item() == pytest.approx((probs * probs.log()).sum().item())
    assert choices.mode()[0].tolist() == [0, 1, 1, 0, 0]
    assert choices.cloning_error(choices.mode())[0].item() == pytest.approx(-math.log(0.4) / 2)


def test_the_gradient_of_a_choices_value_is_that_of_the_sum_over_all_actions():
    table, logits = torch.tensor([[1.0, 5, -2], [0, -3, 4]]), torch.randn(5, requires_grad=True)
    exact = logits[:2].softmax(0) @ table @ logits[2:].softmax(0)
    loss, _ = DIALS.distribution(logits.expand(20_000, -1)).soft_loss(
        lambda action: ((action[..., :2] @ table) * action[..., 2:]).sum(-1), torch.tensor(1e-6)
    )
    value = -loss
    assert value.mean().item() == pytest.approx(exact.item(), abs=0.05)
    ours, theirs = (torch.autograd.grad(each, logits)[0] for each in (value.mean(), exact))
    assert ours == pytest.approx(theirs, abs=0.02)


def test_an_actor_that_is_certain_of_the_worst_options_is_still_drawn_to_the_best():
    logits, half = torch.tensor([[50.0, 0, 50, 0, 0]], requires_grad=True), torch.tensor(0.5)
    values = half * torch.tensor([1.0, 3, 1, 2, 5]).log()
    wanted = torch.tensor([1 / 4 - 1, 3 / 4, 1 / 8 - 1, 2 / 8, 5 / 8])
    loss, _ = DIALS.distribution(logits).soft_loss(lambda action: action @ values, half)
    gain = DIALS.distribution(logits).missed_gradient(lambda action: action @ values, half)
    for climbed in (-loss, gain):
        assert torch.autograd.grad(climbed, logits)[0][0] == pytest.approx(half * wanted, abs=1e-5)


def test_noise_on_choices_is_the_chance_of_a_random_one():
    action = torch.tensor([1.0, 0, 1, 0, 0]).expand(4000, -1)
    noisy = DIALS.perturb(action, 0.3, generators(4000))
    assert noisy.mean(0) == pytest.approx(torch.tensor([0.85, 0.15, 0.8, 0.1, 0.1]), abs=0.02)


def test_the_beta_policy_has_the_mean_mode_entropy_and_gradient_of_its_formula():
    upper = torch.tensor(2.0, requires_grad=True)
    beta = StretchedBeta(upper.expand(20_000, 1), torch.ones(20_000, 1))  # Beta(3, 2)
    action, log_prob = beta.sample()
    assert action.mean().item() == pytest.approx(2 * 3 / 5 - 1, abs=0.01)
    assert torch.autograd.grad(action.mean(), upper)[0].item() == pytest.approx(4 / 25, abs=0.005)
    assert beta.mode()[0].item() == pytest.approx(1 / 3)
    density = 12 * ((1 + action) / 2) ** 2 * (1 - action) / 2 / 2
    assert log_prob[0].item() == pytest.approx(density.log().mean().item(), abs=0.02)


def test_the_beta_policy_learns_and_is_refused_for_choices():
    config = tiny(observation="state", steps=1200, sac__distribution="beta", eval__episodes=3)
    assert rows(worldagent.train(config, StateDot))[-1]["eval/return"] > 15
    with pytest.raises(ValueError, match="needs actions in a Box"):
        worldagent.train(config, Buttons)


@pytest.fixture(scope="module")
def buttons(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "buttons"
    config = tiny(env="toys:Buttons-v0", observation="state", steps=800, logdir=folder)
    return worldagent.train(config)


def test_choices_are_learned_planned_searched_and_exported(buttons, cli):
    assert rows(buttons)[-1]["eval/return"] == 10
    assert json.loads(cli("eval", buttons, "--policy", "planner", "--json")[1])["mean"] == 10
    assert cli("search", buttons, "--generations", 60, "--logdir", "search")[0] == 0
    assert rows("search")[-1]["real_return/mean"] == 10
    assert cli("export", buttons, "--out", "buttons.onnx")[0] == 0
    sides = {"observation": np.float32([[-1], [1]])}
    (actions,) = onnxruntime.InferenceSession("buttons.onnx").run(None, sides)
    assert actions[:, 1].tolist() == [-1, 1] and all(
        each in Buttons.action_space for each in actions
    )


@pytest.mark.parametrize("preset", ["cloning", "diffusion", "debug"])
def test_collected_choices_teach_each_offline_agent(preset, buttons, cli):
    assert cli("collect", buttons, "--episodes", 20, "--noise", 0.2, "--out", "data")[0] == 0
    flags = ["--config", preset, "--config", "debug", "--steps", 150, "--threads", 1]
    assert cli("train", "--data", "data", *flags, "--logdir", "run")[0] == 0
    result = json.loads(
        cli("eval", "run", "--env", "toys:Buttons-v0", "--episodes", 5, "--json")[1]
    )
    assert result["mean"] >= 8


def test_choices_are_learned_by_imagination_alone():
    settings = {"imagination__weight": 1, "explore__policy": "planner"}
    run = worldagent.train(tiny(observation="state", steps=1400, **settings), Buttons)
    assert rows(run)[-1]["eval/return"] == 10


@pytest.mark.slow
def test_a_goal_is_reached_from_a_dict_observation():
    settings = {"steps": 12_000, "threads": 1, "eval": {"episodes": 20, "every": 12_000}}
    run = worldagent.train(Config(observation="state", **settings), Reach)
    assert rows(run)[-1]["eval/info/is_success"] >= 0.9
