"""What a release promises: its public names stay, and what it stored opens.

Never regenerate `samples/`. A new format gets a new folder there, and a migration.
"""

import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TESTS, rows

import worldagent
from worldagent.config import files
from worldagent.config.merge import FIELDS
from worldagent.config.presets import preset_names
from worldagent.runs.folder import RunFolder, file_name

SAMPLES = TESTS / "samples"
FUNCTIONS = {
    "load": ["run"],
    "load_model": ["run"],
    "make_env": ["run", "env_fn"],
    "resume": ["run", "steps", "minutes", "env_fn"],
    "train": ["config", "env_fn"],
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
    "doctor": "--help",
}


def test_public_functions_keep_their_arguments():
    assert set(worldagent.__all__) == {"Config", *FUNCTIONS}
    for name, arguments in FUNCTIONS.items():
        assert list(inspect.signature(getattr(worldagent, name)).parameters) == arguments


@pytest.mark.parametrize("command", FLAGS)
def test_commands_keep_their_flags(command, cli, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli(command, "--help")
    assert set(FLAGS[command].split()) <= set(capsys.readouterr().out.split())


def test_released_settings_and_presets_stay():
    released = json.loads((SAMPLES / "public-names.json").read_text())
    assert set(released["settings"]) <= FIELDS.keys()
    assert set(released["presets"]) <= set(preset_names())


def test_every_setting_has_help():
    assert [name for name, field in FIELDS.items() if not field.description] == []


@pytest.mark.parametrize("sample", ["format-1"])
def test_a_stored_run_acts_as_it_did_and_resumes(sample, cli):
    shutil.copytree(SAMPLES / sample, "run")
    assert torch.load("run/checkpoint.pt")["format_version"] == int(sample[-1])
    obs = np.arange(3 * 16 * 16 * 3).reshape(3, 16, 16, 3).astype(np.uint8)
    expected = json.loads((SAMPLES / f"{sample}.json").read_text())
    assert worldagent.load("run").act(obs) == pytest.approx(expected["action"], abs=1e-4)
    logged = rows("run")[-1]
    assert json.loads(cli("eval", "run", "--json")[1])["mean"] == pytest.approx(
        logged["eval/return"], abs=0.01
    )

    code, _, error = cli("train", "--resume", "run", "--steps", 120)
    assert code == 0 and f"Resuming at {logged['env_steps']} steps" in error
    assert rows("run")[-1]["updates"] > logged["updates"] > 0


def network_of(run):
    return RunFolder(Path(run)).read_config().encoder.network


def test_a_run_from_before_patches_is_repeated_and_swept_with_its_own_network(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    stored = SAMPLES / "format-1" / "config.yaml"
    assert cli("train", "--config", stored, "--logdir", "again")[0] == 0
    assert network_of("again") == "plain"

    Path("overrides.yaml").write_text(stored.read_text().replace("format_version: 1", ""))
    assert cli("train", "--config", "overrides.yaml", "--logdir", "new")[0] == 0
    assert network_of("new") == "patches"

    config = files.read(stored)
    seed, env = config["seed"].value, config["env"].value
    shutil.copytree(SAMPLES / "format-1", Path("s/default", file_name(env), f"seed{seed}"))
    sweep = ["sweep", "--config", "overrides.yaml", "--seeds", seed, "--logdir", "s"]
    code, output, error = cli(*sweep)
    assert code == 0 and output.endswith("1 skipped\n") and "keep it" in error
    code, output, _ = cli(*sweep, "--encoder.network", "patches")
    assert code == 1 and "is plain in the run, not patches" in output


def test_strides_alone_choose_the_network_that_has_them(cli):
    flags = ["train", "--env", "toys:Dot-v0", "--config", "debug", "--steps", 5]
    assert cli(*flags, "--encoder.strides", 2, "--logdir", "run")[0] == 0
    assert network_of("run") == "plain"
    code, _, error = cli(*flags, "--encoder.strides", 2, "--encoder.network", "patches")
    assert code == 2 and "no effect" in error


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


def test_setting_imaginations_horizon_alone_still_imagines(cli):
    flags = ["--env", "toys:Dot-v0", "--config", "debug", "--steps", 60, "--threads", 1]
    assert cli("train", *flags, "--imagination.horizon", 2, "--logdir", "run")[0] == 0
    assert torch.load("run/checkpoint.pt")["config"]["imagination"]["weight"] == 0.5
    assert not worldagent.Config(imagination={"horizon": 2, "weight": 0}).imagination.enabled
    assert not worldagent.Config(imagination={}).imagination.enabled
