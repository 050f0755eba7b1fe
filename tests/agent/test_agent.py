import numpy as np
import pytest
import torch
from helpers import CPU, PIXELS, random_batch, rows, tiny
from toys import Dot, StateDot

import worldagent
from worldagent import build, plugins
from worldagent.actions import BoxActions
from worldagent.agent.base import frozen
from worldagent.errors import RunError
from worldagent.machine import find_cpp_compiler
from worldagent.training import background
from worldagent.types import IMAGE, STATE, Spec


def make_agent(**changes):
    config = tiny(**changes)
    agent, batch = build.build_agent(config, PIXELS, CPU), random_batch(config)
    agent.update(batch, 0)  # The critics' last layer starts at zero, and lets no gradient through.
    return agent, batch


def parts(agent):
    networks = agent.networks
    return {
        "encoder": networks.encoder.parts.image.convolutions[0].weight,
        "gru": networks.transition.core.gru.weight_hh,
        "actor": networks.actor.layers[0].weight,
        "critics": networks.critics.twins[1][0].weight,
        "temperature": agent.log_temperature,
        "past_action": agent.latent_losses["past_action"].head[0].weight,
    }


def moved_by(loss, agent):
    loss.backward()
    return {name for name, p in parts(agent).items() if p.grad is not None and p.grad.any()}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("critic", {"encoder", "critics"}),
        ("latent", {"encoder", "gru"}),
        ("reward", {"encoder", "gru"}),
        ("continuation", {"encoder", "gru"}),
        ("latent_std", {"encoder", "gru"}),
        ("club", {"encoder"}),
        ("past_action", {"encoder", "past_action"}),
    ],
)
def test_which_parameters_each_replay_loss_moves(name, expected):
    agent, batch = make_agent()
    _, metrics, _ = agent.replay_loss(batch, agent.scheduled(0))
    assert moved_by(metrics[f"loss/{name}"], agent) == expected


@pytest.mark.parametrize(
    ("imagination", "name", "expected"),
    [
        (0, "actor", {"actor"}),
        (0, "temperature", {"temperature"}),
        (0.5, "actor", {"actor"}),
        (0.5, "imagined_critic", {"critics"}),
    ],
)
def test_which_parameters_each_actor_side_loss_moves(imagination, name, expected):
    agent, batch = make_agent(imagination__weight=imagination)
    scheduled = agent.scheduled(0)
    state = agent.replay_loss(batch, scheduled)[2]
    with frozen(agent.judge):
        assert (
            moved_by(
                agent.actor_loss(state, batch.future.action[0], scheduled)[1][f"loss/{name}"], agent
            )
            == expected
        )


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {
            "model__coarse_stride": 3,
            "model__horizon": 6,
            "model__warmup": 3,
            "imagination__weight": 0.5,
        },
    ],
)
def test_an_update_moves_every_parameter_and_the_targets_follow(changes):
    agent, batch = make_agent(training__tau=0.25, **changes)
    agent.updates = 0  # The actor's turn.
    everything = agent
    before = {name: p.clone() for name, p in everything.named_parameters()}
    target, source = (
        agent.target_critics.twins[0][0].weight,
        agent.networks.critics.twins[0][0].weight,
    )
    old_target = target.clone()
    agent.update(batch, 0)
    assert [name for name, p in everything.named_parameters() if torch.equal(p, before[name])] == []
    torch.testing.assert_close(target, 0.75 * old_target + 0.25 * source)


def test_a_model_of_weight_zero_is_not_trained():
    agent, batch = make_agent(model__weight=0, imagination__weight=0)
    before = parts(agent)["gru"].clone()
    assert "loss/latent" not in agent.update(batch, 0)
    assert torch.equal(parts(agent)["gru"], before)


def test_a_loss_that_is_not_finite_is_named_before_any_weight_moves():
    agent, batch = make_agent()
    batch.past.action[:] = torch.nan
    with pytest.raises(RunError, match=r"not finite: loss/past_action$"):
        agent.update(batch, 0)
    assert all(weights.isfinite().all() for weights in agent.weights().values())


@pytest.mark.slow
def test_compiled_matches_eager_and_schedules_do_not_recompile():
    if find_cpp_compiler() is None:
        pytest.skip("no C++ compiler")
    config = tiny(
        model__horizon=2,
        sac__n_step=2,
        sac__discount="horizon(5, 50, 3)",
        sac__target_entropy="linear(0, -2, 3)",
        encoder__club_weight="exponential(1e-6, 1e-4, 3)",
        encoder__losses="reconstruction_loss:Reconstruction",
        imagination__weight="warmup(0.5, 3)",
        imagination__horizon=1,
        training__learning_rate="linear(1e-3, 1e-4, 3)",
    )
    plugins.import_classes(config.encoder.losses)
    batch, histories, keys = random_batch(config), [], []
    for compiled in (False, True):
        agent = build.build_agent(config, PIXELS, CPU)
        assert not compiled or background.compile_update(agent, PIXELS)
        with torch.compiler.set_stance("fail_on_recompile"):
            histories.append([agent.update(batch, env_steps) for env_steps in range(4)])
        keys.append(list(agent.weights()))
    torch.testing.assert_close(histories[1], histories[0], rtol=2e-3, atol=1e-4)
    assert keys[0] == keys[1]


@pytest.mark.parametrize("fault", ["absent", "broken"])
def test_without_a_working_compiler_the_run_is_eager_and_says_so(fault, monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError("Python.h is missing")

    if fault == "absent":
        monkeypatch.setenv("CXX", "no-such-compiler")
    else:
        monkeypatch.setattr(background, "find_cpp_compiler", lambda: "g++")
        monkeypatch.setattr(background, "compile_function", lambda _: fail)
    run = worldagent.train(tiny(runtime__compile=True), Dot)
    assert capsys.readouterr().err.count("eagerly") == 1
    assert rows(run)[-1]["eval/returns"] == rows(worldagent.train(tiny(), Dot))[-1]["eval/returns"]


OTHER_ENCODERS = [
    {"encoder__network": "resnet", "imagination__weight": 0.5},
    {"encoder__network": "palette"},
    {"encoder__network": "plain", "envs": 4},
    {
        "encoder__network": "mlp_encoder:MlpEncoder",
        "encoder__losses": "reconstruction_loss:Reconstruction",
    },
]
LEARNING = {"training__update_every": 1, "training__batch_size": 32, "eval__episodes": 10}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        *(pytest.param(each, marks=pytest.mark.slow) for each in OTHER_ENCODERS),
    ],
)
def test_the_agent_learns_a_toy_task_from_pixels(changes):
    """Standing still earns 0, random actions about 3 and the best policy about 18.5."""
    run = worldagent.train(tiny(steps=900, **changes, **LEARNING), Dot)
    assert rows(run)[-1]["eval/return"] > 15


@pytest.mark.slow
def test_terminal_rewards_of_one_step_episodes_are_learned_at_any_scale():
    class Guess(StateDot):
        def step(self, action):
            return self.observe(), -1000 * abs(action[0] - self.x / 2), True, False, {}

    policy = worldagent.load(
        worldagent.train(tiny(observation="state", steps=900, **LEARNING), Guess)
    )
    for x in (-0.8, 0.8):
        assert policy.act(np.array([x]))[0] == pytest.approx(x / 2, abs=0.15)


def test_an_image_and_a_vector_are_learned_from_together():
    config = tiny()
    spec = Spec({STATE: (5,), IMAGE: (3, 16, 16, 3)}, BoxActions(2), 1)
    agent, batch = build.build_agent(config, spec, CPU), random_batch(config, spec)
    agent.expect_rewards(1)
    losses = [agent.update(batch, 0)["loss/reward"] for _ in range(40)]
    assert losses[-1] < losses[0] / 2
    latent = agent.encode(batch.obs)
    for part, columns in ((IMAGE, [True] * 8 + [False] * 5), (STATE, [False] * 8 + [True] * 5)):
        changed = agent.encode(batch.obs | {part: batch.obs[part].flip(0)})
        assert (changed != latent).any(0).tolist() == columns
