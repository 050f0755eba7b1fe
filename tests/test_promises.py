"""What a release promises: its public names stay, and what it stored opens.

Never regenerate `samples/`. A new format gets a new folder there, and a migration.
"""

import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import yaml
from helpers import CPU, TESTS, rows
from recordings import loaded

import worldagent
from worldagent import build
from worldagent.config import migrate
from worldagent.config.load import preset_names, read_config
from worldagent.config.schema import Config, EncoderConfig
from worldagent.config.settings import FIELDS, validate
from worldagent.runs import checkpoint
from worldagent.runs.folder import RunFolder

SAMPLES = TESTS / "samples"
FUNCTIONS = {
    "evaluate": ["run", "env_fn", "episodes", "seed", "video", "weights"],
    "load": ["run", "weights"],
    "load_model": ["run", "weights"],
    "make_env": ["run", "env_fn"],
    "metrics": ["run"],
    "resume": ["run", "steps", "minutes", "settings", "env_fn", "callback"],
    "train": ["config", "env_fn", "callback"],
}
FLAGS = {
    "train": "--resume --config --logdir",
    "eval": "--episodes --seed --video --policy --json --saliency --distract "
    "--distraction.backgrounds --domain --task --env",
    "collect": "--episodes --out --policy --noise --seed",
    "search": "--logdir --minutes --generations --seed --threads",
    "export": "--out --policy",
    "dream": "--video --episodes --horizon --decoder-updates",
    "sweep": "--tasks --env --seeds --logdir --grid --variant --slurm --slurm.partition "
    "--slurm.minutes --slurm.cpus --slurm.gpus --slurm.memory-gb",
    "report": "--out --at --reference --figures",
}


def test_public_functions_keep_their_arguments():
    assert set(worldagent.__all__) == {
        "Config",
        "ImageEncoder",
        "LatentLoss",
        "Policy",
        "PolicyHead",
        *FUNCTIONS,
    }
    for name, arguments in FUNCTIONS.items():
        assert list(inspect.signature(getattr(worldagent, name)).parameters) == arguments


@pytest.mark.parametrize("command", FLAGS)
def test_commands_keep_their_flags(command, cli, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli(command, "--help")
    assert set(FLAGS[command].split()) <= set(capsys.readouterr().out.split())


def test_every_setting_has_help():
    assert [name for name, field in FIELDS.items() if not field.description] == []


def test_doctor_keeps_its_checks(cli, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    lines = cli("doctor")[1].splitlines()
    assert [line.split()[0] for line in lines] == [
        "renderer",
        "device",
        "precision",
        "compiler",
        "memory",
    ]


def test_a_released_setting_stays_or_has_its_upgrade_step():
    released = json.loads((SAMPLES / "public-names.json").read_text())
    changelog = (TESTS.parent / "CHANGELOG.md").read_text()
    assert [
        name for name in released["settings"] if name not in FIELDS and f"`{name}`" not in changelog
    ] == []
    assert set(released["presets"]) <= set(preset_names())


@pytest.mark.parametrize("sample", ["format-1"])
def test_a_stored_run_acts_as_it_did_and_resumes(sample, cli):
    shutil.copytree(SAMPLES / sample, "run")
    obs = np.arange(3 * 16 * 16 * 3).reshape(3, 16, 16, 3).astype(np.uint8)
    expected = json.loads((SAMPLES / f"{sample}.json").read_text())
    assert worldagent.load("run").act(obs) == pytest.approx(expected["action"], abs=1e-4)
    logged = rows("run")[-1]
    assert json.loads(cli("eval", "run", "--json")[1])["mean"] == pytest.approx(
        logged["eval/return"], abs=0.01
    )

    code, _, error = cli("train", "--resume", "run", "--steps", 120)
    assert code == 0 and f"Resuming at {logged['env_steps']} steps" in error
    assert "new one begins" not in error and rows("run")[-1]["updates"] == (120 - 50) // 4
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    assert stored["format_version"] == torch.load("run/checkpoint.pt")["format_version"] == 2
    # Its replay now has files of both formats.
    assert cli("train", "--resume", "run", "--steps", 140)[0] == 0
    assert loaded("run").columns["position"].tolist() == [*range(21)] * 7


def test_stored_episodes_open_train_evaluate_and_resume(cli):
    episodes = SAMPLES / "episodes-1"
    flags = ["--env", "toys:Dot-v0", "--config", "debug", "--steps", 2, "--logdir", "run"]
    code, _, error = cli("train", "--data", episodes, *flags)
    assert code == 0 and "2 episodes, 40 agent steps" in error and "action repeat 1" in error
    assert cli("train", "--resume", "run", "--steps", 4)[0] == 0
    assert [row["updates"] for row in rows("run", "eval/return")] == [2, 4]

    shutil.copytree(episodes, "newer")
    Path("newer/recording.json").write_text('{"format_version": 2}')
    assert "episode format 2" in cli("train", "--data", "newer")[2]


@pytest.mark.parametrize("sample", ["offline", "mixture", "diffusion", "search"])
def test_stored_runs_of_the_other_agents_act_as_they_did(sample, cli):
    shutil.copytree(SAMPLES / "agents-1" / sample, "run")
    assert json.loads(cli("eval", "run", "--json")[1])["mean"] == pytest.approx(
        rows("run")[-1]["eval/return"], abs=0.01
    )
    if sample != "search":
        updates = rows("run")[-1]["updates"] + 2
        assert cli("train", "--resume", "run", "--steps", updates)[0] == 0
        assert rows("run")[-1]["updates"] == updates
    if sample in ("offline", "search"):
        assert cli("export", "run", "--out", "run.onnx")[0] == 0
        obs = np.arange(3 * 16 * 16 * 3).reshape(1, 3, 16, 16, 3).astype(np.uint8)
        (action,) = onnxruntime.InferenceSession("run.onnx").run(None, {"observation": obs})
        assert action[0] == pytest.approx(worldagent.load("run").act(obs[0]), abs=1e-4)


@pytest.mark.parametrize(
    "sample", ["format-1", "agents-1/offline", "agents-1/mixture", "agents-1/diffusion"]
)
def test_each_stored_moment_goes_to_its_own_weight(sample):
    saved = checkpoint.load(SAMPLES / sample)
    agent = build.build_agent(saved.config, saved.spec, CPU)
    agent.restore(saved.networks, saved.training["agent"])
    stored = torch.load(SAMPLES / sample / "checkpoint.pt")["training"]["agent"]["optimiser"][
        "state"
    ]
    # Format 1 stored the heads of the latent's losses after all else.
    heads = list(agent.latent_losses.parameters())
    others = [
        each
        for each in agent.parameters()
        if each.requires_grad and all(each is not head for head in heads)
    ]
    trained = others + heads
    assert [each.shape for each in trained] == [stored[i]["exp_avg"].shape for i in sorted(stored)]
    position = {id(each): index for index, each in enumerate(trained)}
    for optimiser in agent.optimisers.values():
        own = [stored[position[id(each)]] for each in optimiser.weights()]
        assert optimiser.mean.equal(torch.cat([each["exp_avg"].flatten() for each in own]))
        squares = torch.cat([each["exp_avg_sq"].flatten() for each in own])
        torch.testing.assert_close(optimiser.square * (1 - 0.999 ** own[0]["step"].item()), squares)
    if "mixture" not in sample and "diffusion" not in sample:
        torch.testing.assert_close(agent.learning.state_dict(), saved.networks, rtol=0, atol=0)


def test_a_stored_config_repeats_its_own_network_and_a_file_of_overrides_gets_todays(cli):
    stored = SAMPLES / "format-1" / "config.yaml"
    assert cli("train", "--config", stored, "--logdir", "again")[0] == 0
    config = RunFolder(Path("again")).read_config()
    assert (config.encoder.network, config.envs, config.pinned.bins) == ("plain", 1, 16)
    Path("overrides.yaml").write_text("format_version: 1\nsac:\n  bins: 32")
    assert validate(read_config(Path("overrides.yaml"))) == Config(pinned={"bins": 32})


def test_a_stored_runs_removed_settings_are_kept_on_record(cli):
    run = shutil.copytree(SAMPLES / "format-1", Path("run"))
    saved, text = torch.load(run / "checkpoint.pt"), (run / "config.yaml").read_text()
    saved["config"]["encoder"] |= {"club_form": "correlation", "club_weight": 3e-5}
    saved["config"]["planner"]["elites"] = 5
    torch.save(saved, run / "checkpoint.pt")
    text = text.replace("club_weight: 1.0e-06", "club_weight: 3.0e-05\n  club_form: correlation")
    (run / "config.yaml").write_text(text.replace("elites: 12", "elites: 5"))
    code, _, error = cli("train", "--resume", run, "--steps", 80)
    assert code == 0 and "no longer exist: encoder.club_form correlation" in error
    config = RunFolder(run).read_config()
    assert "encoder.club_weight 3e-05" in config.pinned.removed
    assert (config.encoder.club_weight, config.pinned.planner_elites) == (1e-7, 5)
    assert "are left out" in cli("train", "--config", run / "config.yaml", "--logdir", "again")[2]
    assert RunFolder(Path("again")).read_config().pinned.removed == ()


@pytest.mark.parametrize("network", ["patches", "plain", "resnet", "palette"])
def test_a_stored_frame_stays_unpadded_only_where_padding_would_change_it(network):
    for size in range(16, 100):
        stored = {
            "seed": 0,
            "runtime.compile": True,
            "pixels.size": size,
            "encoder.network": network,
        }
        suits = build.IMAGE_ENCODERS[network].whole_side(EncoderConfig(), size) == size
        assert migrate.config(stored)["pinned.whole_frame"] == suits
