from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import CPU, PIXELS, random_batch, rows, same_weights, tiny
from toys import Dot, StateDot

import worldagent
from worldagent import build, plugins
from worldagent.actions.box import BoxActions
from worldagent.agent.base import CONTROL, WORLD, Ring, stage_of
from worldagent.agent.optimiser import WARM_UP
from worldagent.errors import RunError, UserError
from worldagent.machine import find_cpp_compiler
from worldagent.training import compiler, loop, session
from worldagent.types import IMAGE, STATE, Spec


def make_agent(**changes):
    config = tiny(**changes)
    agent, batch = build.build_agent(config, PIXELS, CPU), random_batch(config)
    agent.update(batch, 0)  # The critics' last layer starts at zero, and lets no gradient through.
    return agent, batch


def parts(agent):
    networks = agent.learning
    return {
        "encoder": networks.encoder.parts.image.convolutions[0].weight,
        "gru": networks.transition.core.gru.weight_hh,
        "actor": networks.actor.layers[0].weight,
        "critics": networks.critics.twins[1][0].weight,
        "temperature": agent.log_temperature[0],
        "past_action": agent.latent_losses["past_action"].head[0].weight,
    }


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
def test_which_parameters_each_world_loss_reaches(name, expected):
    agent, batch = make_agent()
    agent.world_loss(batch, agent.scheduled(0))[1][f"loss/{name}"].backward()
    assert {
        name for name, p in parts(agent).items() if p.grad is not None and p.grad.any()
    } == expected


def test_imagined_returns_do_not_let_the_actors_loss_reach_the_critics():
    agent, batch = make_agent(imagination__weight=0.5)
    state = agent.networks.transition.begin(agent.encode(batch.obs), agent.encoded.memory)
    for name, part in (("actor", "actor"), ("imagined_critic", "critics")):
        agent.zero_grad()
        agent.actor_loss(state, batch.future.action[0], agent.scheduled(0))[1][
            f"loss/{name}"
        ].backward()
        assert [name for name, p in parts(agent).items() if p.grad is not None] == [part]


@pytest.mark.parametrize("stage", [WORLD, CONTROL])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"model__recall": 4, "imagination__weight": 0.5},
        {
            "model__coarse_stride": 3,
            "model__horizon": 6,
            "model__warmup": 3,
            "imagination__weight": 0.5,
        },
    ],
)
def test_a_stage_moves_all_of_its_own_weights_and_nothing_of_the_others(stage, changes):
    agent, batch = make_agent(**changes)
    agent.updates = 200
    before = {name: each.clone() for name, each in agent.state_dict().items()}
    agent.run_stage(stage, batch if stage == WORLD else None, 0)
    moved = {name for name, each in agent.state_dict().items() if not each.equal(before[name])}
    assert {stage_of(name) for name in moved} == {stage}
    assert {name for name, _ in agent.named_parameters() if stage_of(name) == stage} <= moved


@pytest.mark.parametrize(("part", "share"), [("encoder", 0.25), ("critics", 0.25), ("actor", 0.01)])
def test_the_networks_that_act_follow_those_that_learn(part, share):
    agent, batch = make_agent(training__tau=0.25, training__critic_updates=1)
    agent.updates = 10_000
    average, latest = (
        next(getattr(each, part).parameters()) for each in (agent.networks, agent.learning)
    )
    before = average.clone()
    agent.update(batch, 0)
    torch.testing.assert_close(average - before, share * (latest - before), rtol=0, atol=1e-7)


@pytest.mark.parametrize(("asked", "taken"), [(4, 4), (100, 16)])
def test_actor_and_critics_take_their_own_batch_up_to_the_worlds(asked, taken):
    agent, _ = make_agent(training__batch_size=16, sac__batch_size=asked)
    sizes = []
    agent.learning.critics.twins[0].register_forward_pre_hook(lambda _, x: sizes.append(len(x[0])))
    agent.run_stage(CONTROL, None, 0)
    assert sizes == [taken, 2 * taken, 2 * taken]


def test_the_default_rate_falls_over_updates_and_other_schedules_over_env_steps():
    agent = build.build_agent(tiny(sac__target_entropy="linear(0, -2, 100)"), PIXELS, CPU)
    for updates, rate in ((WARM_UP // 2 - 1, 2.496e-3), (15_000, 2.55e-3), (10**6, 1e-4)):
        agent.updates = updates
        now = agent.scheduled(steps=25)
        assert (now["learning_rate"], now["target_entropy"]) == pytest.approx(
            (rate, -0.5), rel=1e-3
        )
    with pytest.raises(UserError, match="decay is for the learning rate"):
        tiny(explore__noise="decay(1, 0, 100)")


def test_the_ring_gives_only_the_latest_rows():
    ring = Ring(size=6, width=1)
    for count, expected in enumerate([{1, 2}, {1, 2, 3, 4}, {*range(1, 7)}, {*range(3, 9)}]):
        ring.add(2 * count + torch.tensor([[1.0], [2]]))
        assert set(ring.sample(200)[:, 0].tolist()) == expected


def test_a_model_of_weight_zero_is_not_trained():
    agent, batch = make_agent(model__weight=0, imagination__weight=0)
    before = parts(agent)["gru"].clone()
    assert "loss/latent" not in agent.update(batch, 0)
    assert torch.equal(parts(agent)["gru"], before)


def test_a_loss_that_is_not_finite_is_named():
    agent, batch = make_agent()
    batch.past.action[:] = torch.nan
    with pytest.raises(RunError, match=r"not finite: loss/past_action$"):
        agent.update(batch, 0)


@pytest.mark.slow
def test_compiled_matches_eager_as_schedules_move():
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
        agent.expect_rewards(1)
        agent.updates = WARM_UP  # At the full rate, before the bases first turn.
        assert not compiled or compiler.compile_stages(agent, PIXELS, *agent.stages) is None
        assert len(agent.compiled) == 2 * compiled
        histories.append([agent.update(batch, env_steps) for env_steps in range(4)])
        keys.append(list(agent.weights()))
    torch.testing.assert_close(histories[1], histories[0], rtol=2e-3, atol=1e-4)
    assert keys[0] == keys[1]


@pytest.mark.parametrize("fault", ["absent", "broken", "wrong"])
def test_without_a_working_compiler_the_run_is_eager_and_says_so(fault, monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError("Python.h is missing")

    monkeypatch.setattr(loop, "EAGER_UPDATES", 3)
    if fault == "absent":
        monkeypatch.setenv("CXX", "no-such-compiler")
    else:
        monkeypatch.setattr(session, "find_cpp_compiler", lambda: "g++")
        monkeypatch.setattr(compiler, "_library", fail if fault == "broken" else lambda *_: "")
        built = SimpleNamespace(run=fail)
        monkeypatch.setattr(torch._C._aoti, "AOTIModelPackageLoader", lambda *_: built)
    run = worldagent.train(tiny(runtime__compile=True), Dot)
    assert capsys.readouterr().err.count("eagerly") == 1
    assert rows(run)[-1]["eval/returns"] == rows(worldagent.train(tiny(), Dot))[-1]["eval/returns"]


@pytest.mark.parametrize("stop", [2, 3, 6])
def test_a_resumed_run_switches_to_the_compiled_update_where_a_whole_one_does(stop, monkeypatch):
    def compile_to_other_numbers(agent, _, *stages):
        def stage(batch, now):
            return agent(batch, now | {"learning_rate": 2 * now["learning_rate"]})

        agent.compiled = dict.fromkeys(stages, stage)

    def config(updates, **changes):
        start = {"explore__random_agent_steps": 20, "training__update_every": 1}
        return tiny(**start, **changes, steps=20 + updates)

    monkeypatch.setattr(loop, "EAGER_UPDATES", 3)
    monkeypatch.setattr(session, "find_cpp_compiler", lambda: "g++")
    monkeypatch.setattr(session, "compile_stages", compile_to_other_numbers)
    whole = worldagent.train(config(10, runtime__compile=True), Dot)
    stopped = worldagent.train(config(stop, runtime__compile=True), Dot)
    assert same_weights(worldagent.resume(stopped, steps=30, env_fn=Dot), whole)
    assert not same_weights(worldagent.train(config(10), Dot), whole)


OTHER_ENCODERS = [
    {"encoder__network": "resnet", "imagination__weight": 0.5},
    {"encoder__network": "palette"},
    {"augment__overlay": 0.5},
    {"encoder__network": "lip", "model__contrastive_weight": 0.1, "model__permuted": True},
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
