"""Values are right, whatever the size of the rewards and states."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import CPU, PIXELS, random_batch, rows, tiny
from toys import Pointing

import worldagent
from worldagent import build
from worldagent.nets.encoders import StateEncoder
from worldagent.training.trained import TrainedAgent
from worldagent.types import STATE

LEARNING = {"observation": "state", "training__update_every": 1, "training__batch_size": 32}
LEARNING |= {"sac__n_step": 1, "sac__discount": 0.5, "training__learning_rate": 3e-3}


def train(env, **changes):
    return worldagent.train(tiny(**{"steps": 400, "eval__episodes": 5} | LEARNING | changes), env)


def paying(pay):
    """`pay(usual reward, steps that the instance has lived)` gives the reward."""

    class Paying(Pointing):
        lived = 0

        def reward(self, action):
            self.lived += 1
            return pay(super().reward(action), self.lived)

    return Paying


def value_of(run):
    """In the environment's units."""
    networks = TrainedAgent(run).networks
    latent = networks.encoder.encode({STATE: np.float32([[-1], [1]])})
    value = networks.critics(latent, networks.actor(latent).mode()).mean()
    return networks.reward_scale.undo(value).item()


def points_well(run, scale=1):
    policy = worldagent.load(run)
    actions = [policy.act([side * scale])[0] for side in (-1, 1)]
    return actions == pytest.approx([-0.5, 0.5], abs=0.25)


@pytest.mark.parametrize(("discount", "steps"), [(0.97, 250), (0.99, 350), (0.999, 1000)])
@pytest.mark.parametrize("reward", [3, 0, -0.2])
@pytest.mark.slow
def test_a_constant_reward_gives_its_discounted_sum(reward, discount, steps):
    """One step pays 1 where the others pay 0, which gives the values a range."""

    class Constant(paying(lambda _, lived: reward or float(lived == 10))):
        length = 10_000

    quickly = {"model__weight": 0, "model__horizon": 100, "sac__n_step": 100, "training__tau": 1}
    quickly |= {
        "training__learning_rate": f"exponential(3e-2, 3e-3, {0.7 * steps})",
        "time_limit": 500,
        "replay__recency": 1,  # The newest steps have no 100 after them yet.
    }
    run = train(Constant, steps=steps, sac__discount=discount, eval__episodes=1, **quickly)
    assert value_of(run) * (1 - discount) == pytest.approx(reward, abs=0.02 * (abs(reward) or 1))


def test_values_do_not_drift_away_from_zero():
    """One-step targets and a long horizon multiply any bias of a target by a thousand."""
    hasty = {"model__weight": 0, "training__tau": 1, "training__learning_rate": 1e-2}
    run = train(
        paying(lambda _, lived: float(lived == 30)), steps=500, sac__discount=0.999, **hasty
    )
    assert TrainedAgent(run).networks.reward_scale.magnitude == 1
    # Over five seeds, the twins' minimum leaves -29 to 0. One bell for a target gives over 100.
    assert abs(value_of(run)) < 50


@pytest.mark.parametrize("when", [{20}, {150, 151, 300}])
@pytest.mark.slow
def test_learning_survives_wild_rewards(when):
    run = train(paying(lambda usual, lived: 1e4 if lived in when else usual))
    assert points_well(run) and rows(run, "loss/critic")[-1]["agent/reward_scale"] < 2


@pytest.mark.slow
def test_a_rare_prize_that_recurs_fits_among_the_values():
    run = train(paying(lambda usual, lived: 1e4 if lived % 20 == 0 else usual), steps=400)
    assert rows(run, "loss/critic")[-1]["agent/reward_scale"] >= 1e4 / 3


def test_a_prize_in_each_of_a_few_demonstrations_counts_in_full():
    reward = np.float32([0, *[0.1] * 48, 90])
    for index in range(3):
        np.savez(
            f"{index}.npz", observation=np.ones((50, 1)), action=np.zeros((50, 1)), reward=reward
        )
    run = worldagent.train(tiny(data=".", observation="state", steps=1))
    assert TrainedAgent(run).networks.reward_scale.magnitude == pytest.approx(90 / 3)


def test_going_online_on_dm_control_keeps_the_predicted_rewards():
    zeros = {"observation": np.zeros((9, 5)), "action": np.zeros((9, 1))}
    np.savez("weak.npz", **zeros, reward=np.full(9, 0.01))
    source = worldagent.train(tiny(data="weak.npz", observation="state", steps=1))
    task = {"domain": "cartpole", "task": "balance", "time_limit": 8, "training__learning_rate": 0}
    run = train(None, init=source, steps=8, explore__random_agent_steps=0, **task)
    before, after = (TrainedAgent(each).networks for each in (source, run))
    assert after.reward_scale.magnitude == 1
    biases = [
        each.reward_scale.undo(each.transition.core.output.bias[-2]) for each in (before, after)
    ]
    assert biases[1].item() == pytest.approx(biases[0].item(), rel=1e-4)


def test_a_terminal_prize_counts_as_a_value_from_its_first_time():
    scale = build.build_networks(tiny(), PIXELS, CPU.device).reward_scale
    scale.magnitude.fill_(0.1)
    reward, continues = torch.tensor([[0.1, 5, 5, -1e4], [1, 1, 0, 0]])
    assert scale(reward, continues, max_value=400).tolist() == pytest.approx([4, 12, 200, -400])


@pytest.mark.slow
def test_learning_is_the_same_in_any_unit_of_reward():
    """The rewards start at nothing and grow, so the scale is first unknown and then changes."""

    def logged(unit):
        env = paying(lambda usual, lived: unit * usual * max(0, lived - 60))
        last = rows(train(env, steps=180, log__every=10), "loss/critic")[-1]
        in_units = [last[name] / unit for name in ("agent/value", "agent/reward_scale")]
        return [*in_units, last["loss/critic"], last["loss/reward"], last["agent/temperature"]]

    plain = logged(1)
    assert logged(2**-10) == pytest.approx(plain, rel=0.02) == logged(2**10)


@pytest.mark.parametrize("growth", [0.2, 6])
@pytest.mark.slow
def test_a_new_reward_scale_keeps_what_was_learned(growth):
    """Small values are learned at a scale of 5, and handed on to a run that learns nothing."""
    source = train(
        paying(lambda _, lived: 5 if lived < 30 else 0.3), training__tau=0.3, sac__discount=0.9
    )
    frozen = {"training__learning_rate": 0, "steps": 60, "sac__discount": 0.9}
    run = train(paying(lambda *_: 5 * growth), init=source, **frozen)

    def predicted(each):
        model = worldagent.load_model(each)
        return model.step(model.observe(model.encode([[[1]]])), [[0.5]])[1].item()

    assert TrainedAgent(run).networks.reward_scale.magnitude == pytest.approx(5 * growth)
    assert value_of(run) == pytest.approx(value_of(source), rel=0.1)
    assert predicted(run) == pytest.approx(predicted(source), abs=0.02)


@pytest.mark.slow
def test_growing_rewards_do_not_inflate_the_values_already_learned():
    growing = paying(lambda _, lived: 1 if lived <= 300 else 4)
    rate = {"training__learning_rate": "linear(1e-2, 0, 300)", "sac__discount": 0.9}
    before, after = (train(growing, steps=steps, **rate) for steps in (300, 400))
    assert TrainedAgent(after).networks.reward_scale.magnitude >= 4
    assert value_of(after) == pytest.approx(value_of(before), rel=0.15)


@pytest.mark.slow
def test_fine_tuning_finds_its_own_reward_scale():
    source = train(paying(lambda usual, _: 1e4 * usual), steps=60)
    assert points_well(train(Pointing, init=source))


@pytest.mark.parametrize("scale", [1e-12, 1e20])
@pytest.mark.slow
def test_states_of_any_size_are_learned_from(scale):
    class Scaled(Pointing):
        observation_space = Box(-np.inf, np.inf, (1,), np.float32)

        def observe(self):
            return scale * super().observe()

    assert points_well(train(Scaled), scale)


def test_one_wild_state_does_not_flatten_the_others():
    class Glitch(paying(lambda usual, _: usual)):
        def observe(self):
            return super().observe() * (1e20 if self.lived == 205 else 1)

    assert points_well(train(Glitch))


@pytest.mark.parametrize("wild", [1e20, -1e20])
def test_a_wild_state_that_is_drawn_many_times_counts_as_ten_std(wild):
    encoder, usual = StateEncoder(1), torch.tensor([[-1.0], [1]]).repeat(16, 1)
    encoder.track(usual)
    encoder.track(torch.cat([usual[:24], torch.full((8, 1), wild)]))
    assert encoder.mean.item() == pytest.approx(np.sign(wild) * 8 * 10 / 64)


def test_gradient_norms_are_logged(cheetah):
    parts = ["encoder", "transition", "actor", "critics", "temperature", "latent_losses"]
    last = rows(cheetah, "loss/critic")[-1]
    assert all(last[f"gradient/{part}"] > 0 for part in parts)


def test_a_wild_batch_leaves_the_optimiser_able_to_learn():
    config = tiny()
    agent, batch = build.build_agent(config, PIXELS, CPU), random_batch(config)
    wild = batch._replace(past=batch.past._replace(action=1e8 * batch.past.action))
    metrics = agent.update(wild, 0)
    losses = [agent.update(batch, 0)["loss/past_action"] for _ in range(60)]
    assert losses[-1] < 0.6 * losses[0]
    assert metrics["gradient/encoder"] > 1e6
