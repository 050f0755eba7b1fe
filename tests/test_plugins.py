"""Users' own classes, named as module:Class."""

import json
import sys

import numpy as np
import pytest
import torch
from helpers import CPU, DEBUG, EXAMPLES, PIXELS, random_batch, rows, same_weights, tiny
from recordings import loaded

import worldagent
from worldagent import build, plugins
from worldagent.config.resolve import resolve
from worldagent.training.compiler import compile_stages


class Linear(worldagent.PolicyHead):
    def __init__(self, latent_size, action_size, config):
        super().__init__(latent_size, action_size, config)
        self.layer = torch.nn.Linear(latent_size, action_size)

    def act(self, latent, generators):
        return self.layer(latent).tanh()[None]

    def loss(self, latent, actions):
        return (self.act(latent, []) - actions[:1]).square().mean()


class Clock(worldagent.Policy):
    """Its action says how many steps of the episode it has seen."""

    def __init__(self, networks, explore):
        self.step = 0.01 if explore else -0.01

    def act(self, observation, carry, is_first):
        action = carry.action * ~is_first[:, None] + self.step
        return action, carry._replace(action=action)


@pytest.mark.parametrize("name", ["mlp_encoder.py", "reconstruction_loss.py"])
def test_an_example_is_under_forty_lines(name):
    assert len((EXAMPLES / name).read_text().splitlines()) < 40


@pytest.mark.slow
def test_the_examples_train_in_the_learner_process_resume_and_export(cli):
    flags = ["--env", "toys:Dot-v0", "--config", DEBUG, "--config", EXAMPLES / "own_parts.yaml"]
    flags += ["--threads", 2, "--log.every", 20]
    assert cli("train", *flags, "--steps", 120, "--logdir", "whole")[0] == 0
    assert cli("train", *flags, "--steps", 80, "--logdir", "run")[0] == 0
    assert cli("train", "--resume", "run", "--steps", 120)[0] == 0
    assert same_weights("run", "whole")
    assert "encoder.parts.image.layers.0.weight" in torch.load("run/checkpoint.pt")["networks"]
    last = rows("run", "loss/critic")[-1]
    assert last["loss/reconstruction_loss:Reconstruction"] > 0 < last["loss/club"]
    assert cli("export", "run", "--out", "run.onnx")[0] == 0


def test_an_own_loss_trains_the_encoder_and_its_own_weights():
    config = tiny(encoder__losses="reconstruction_loss:Reconstruction")
    plugins.import_classes(config.encoder.losses)
    agent, name = build.build_agent(config, PIXELS, CPU), "reconstruction_loss:Reconstruction"
    agent.world_loss(random_batch(config), agent.scheduled(0))[1][f"loss/{name}"].backward()
    moved = {
        ".".join(name.split(".")[:2])
        for name, each in agent.named_parameters()
        if each.grad is not None
    }
    assert moved == {"learning.encoder", f"latent_losses.{name}"}


def test_load_imports_no_class_but_a_command_does_after_a_notice(cli, monkeypatch):
    run = worldagent.train(
        tiny(env="toys:Dot-v0", steps=1, encoder__network="mlp_encoder:MlpEncoder")
    )
    monkeypatch.delitem(sys.modules, "mlp_encoder")
    with pytest.raises(ValueError, match="import mlp_encoder first"):
        worldagent.load(run)
    assert "mlp_encoder" not in sys.modules
    code, _, error = cli("eval", run)
    assert code == 0 and "Importing the module 'mlp_encoder'" in error
    assert worldagent.load(run).act(np.zeros((3, 16, 16, 3), np.uint8)).shape == (1,)


def test_an_own_policy_collects_and_an_own_head_imitates_it():
    policies = {"explore__policy": "test_plugins:Clock", "eval__policy": "test_plugins:Clock"}
    run = worldagent.train(
        tiny(env="toys:Dot-v0", envs=2, steps=80, explore__random_agent_steps=0, **policies)
    )
    stored = loaded(run).columns
    assert stored["action"][:, 0] == pytest.approx(0.01 * stored["position"])
    frames = np.zeros((3, 16, 16, 3), np.uint8)
    policy = worldagent.load(run)
    assert [policy.act(frames)[0] for _ in range(2)] == pytest.approx([-0.01, -0.02])
    clone = worldagent.train(
        tiny(data=run, imitation__head="test_plugins:Linear", steps=60, log__every=1)
    )
    losses = [row["loss/imitation"] for row in rows(clone, "loss/imitation")]
    assert losses[-1] < losses[0] / 4


class Forgetful(worldagent.ImageEncoder):
    def __init__(self, shape, latent_size, config):
        super().__init__(shape, latent_size, config)
        self.norm = torch.nn.BatchNorm1d(shape[2])
        self.layers = torch.nn.Sequential(
            torch.nn.Dropout(), torch.nn.Linear(shape[2], 2 * latent_size)
        )

    def forward(self, frames):
        return self.gaussian(self.layers(self.norm(frames.float().mean((1, 2, 4)))))


def test_an_own_encoder_is_in_training_mode_only_while_it_learns(cli):
    run = worldagent.train(tiny(env="toys:Dot-v0", encoder__network="test_plugins:Forgetful"))
    saved = torch.load(run / "checkpoint.pt")
    assert (
        saved["networks"]["encoder.parts.image.norm.num_batches_tracked"]
        == rows(run)[-1]["updates"]
    )
    assert json.loads(cli("eval", run, "--json")[1])["mean"] == rows(run)[-1]["eval/return"]


class Normalising(Linear):
    def __init__(self, latent_size, action_size, config):
        super().__init__(latent_size, action_size, config)
        self.norm = torch.nn.BatchNorm1d(latent_size)

    def loss(self, latent, actions):
        return super().loss(self.norm(latent), actions)


def test_an_own_heads_statistics_reach_the_network_that_acts():
    config = resolve(tiny(data=".", imitation__head="test_plugins:Normalising"))
    agent = build.build_agent(config, PIXELS, CPU)
    agent.update(random_batch(config), 0)
    mean = agent.networks.head.norm.running_mean
    assert mean.any() and mean.equal(agent.learning.head.norm.running_mean)


class Counting(worldagent.LatentLoss):
    calls = 0

    def forward(self, latent, encoded, batch):
        self.calls += 1
        return self.calls * latent.square().mean()


def test_a_class_whose_python_values_change_is_not_frozen_by_the_compiler():
    agent = build.build_agent(tiny(encoder__losses="test_plugins:Counting"), PIXELS, CPU)
    assert "change between calls" in compile_stages(agent, PIXELS, "world") and not agent.compiled
