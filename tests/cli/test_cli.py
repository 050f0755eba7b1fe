import json
import re
import shutil
from pathlib import Path

import imageio.v2 as imageio
import pytest
from helpers import DEBUG, launch, rows, same_weights, status
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from worldagent import machine
from worldagent.cli.flags import COMMON
from worldagent.runs.folder import RunFolder

CHEETAH = "--domain cheetah --task run"


def test_a_run_folder_holds_the_whole_record(cheetah):
    assert rows(cheetah)[-1]["env_steps"] == 1600
    assert all({"env_steps", "updates", "seconds"} <= row.keys() for row in rows(cheetah))
    assert rows(cheetah, "loss/club")[0]["env_steps"] <= 4 * 100
    assert status(cheetah) == "finished"
    assert json.loads((cheetah / "run.json").read_text())["versions"]["mujoco"]
    for path in filter(Path.is_file, cheetah.rglob("*")):
        assert str(cheetah.parent).encode() not in path.read_bytes()
    events = EventAccumulator(str(cheetah))
    events.Reload()
    expected = {
        "eval/return",
        "loss/club",
        "eval/video",
        "encoder/feature_maps_1",
        "encoder/latent_mean",
    }
    assert expected <= set(events.Tags()["tensors"])
    assert events.Tensors("eval/video")[0].tensor_proto.string_val[2].startswith(b"GIF")


@pytest.mark.slow
def test_a_stored_config_repeats_the_run(cheetah, cli):
    code, output, error = cli("train", "--config", cheetah / "config.yaml", "--eval.video", "false")
    assert code == 0 and same_weights(cheetah, output.strip())
    assert all(
        word in error for word in ("device", "precision", "renderer", "replay", output.strip())
    )


def test_eval_of_a_lone_checkpoint_repeats_and_agrees_with_the_log(cheetah, cli):
    shutil.copy(cheetah / "checkpoint.pt", "alone.pt")

    def evaluate(*flags):
        return json.loads(cli("eval", "alone.pt", "--json", *flags)[1])

    assert evaluate()["returns"] == rows(cheetah)[-1]["eval/returns"]
    first = evaluate("--seed", 5, "--episodes", 2)
    assert first == evaluate("--seed", 5, "--episodes", 2)
    assert first["mean"] == pytest.approx(sum(first["returns"]) / 2)
    assert evaluate()["mean"] not in first["returns"]


@pytest.mark.slow
def test_videos_play_in_simulated_real_time(cheetah, cli):
    with imageio.get_reader(cheetah / "videos" / "000001600.mp4") as video:
        assert video.get_meta_data()["duration"] == pytest.approx(10, abs=0.1)
    cli(
        "train",
        *CHEETAH.split(),
        "--config",
        DEBUG,
        "--steps=8",
        "--time-limit=20",
        "--logdir=short",
    )
    for name in ("clips/a.gif", "clips/a.mp4"):
        assert cli("eval", "short", "--video", name, "--policy", "planner")[0] == 0
    with Image.open("clips/a.gif") as gif:
        assert (gif.size, gif.n_frames, gif.info["duration"]) == ((480, 480), 6, 40)
    with imageio.get_reader("clips/a.mp4") as video:
        assert video.get_data(5).shape == (480, 480, 3) and video.get_data(5).std() > 10


def test_later_files_win_and_flags_win_over_all(cli):
    Path("second.yaml").write_text("steps: 5\nseed: 3\nlog:\n  every: 7")
    flags = (
        "--seed 4 --config second.yaml --sac.target_entropy -1e-1 --env toys:Dot-v0 --logdir a_b"
    )
    assert cli("train", "--config", DEBUG, *flags.split())[0] == 0
    config = RunFolder(Path("a_b")).read_config()
    assert (config.steps, config.seed, config.log.every, config.training.batch_size) == (
        5,
        4,
        7,
        16,
    )
    assert config.sac.target_entropy == -0.1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --domain cheeta --task run", "nearest: cheetah"),
        ("train --domain cheetah --task fly", "choose from: run"),
        ("train --domain walker", "one of: stand, walk, run"),
        (f"train {CHEETAH} --stpes 5", "nearest: --steps"),
        (f"train {CHEETAH} --device tpu", "cpu"),
        (f"train {CHEETAH} --device cuda:99", "cpu"),
        (f"train {CHEETAH} --steps 0", "--steps"),
        (f"train {CHEETAH} --observation pixel", "'pixels' or 'state'"),
        (f"train {CHEETAH} --config none.yaml", "cannot read none.yaml"),
        (f"train {CHEETAH} --replay.capacity 1e10", "set replay.capacity to at most"),
        (f"train {CHEETAH} --observation state --pixels.size 64", "no effect"),
        (f"train {CHEETAH} --env Pendulum-v1", "not both"),
        (f"train {CHEETAH} --model.weight 0 --eval.policy planner", "needs a world model"),
        ("train --env Pendulum-v9", "nearest: Pendulum-v1"),
        ("train --env CartPole-v1 --sac.distribution beta", "needs actions in a Box"),
        ("train --env no_such_module:A-v0", "cannot import no_such_module"),
        (f"train {CHEETAH} --encoder.strides 2", "no effect on this encoder.network"),
        (f"train {CHEETAH} --imagination.horizon 2", "no effect without imagination"),
        (f"train {CHEETAH} --encoder.club-form episode", "no longer a setting; CHANGELOG.md"),
        (f"train {CHEETAH} --envs 100 --replay.capacity 1000", "at least 50 times envs"),
        (f"train {CHEETAH} --encoder.network patchs", "expected merging or patches"),
        (
            f"train {CHEETAH} --encoder.network os:system",
            "not a subclass of worldagent.ImageEncoder",
        ),
        ("train", "name an environment"),
        ("train --resume nowhere", "not a run folder"),
        ("eval nowhere", "no checkpoint"),
        ("eval nowhere --episodes 0", "at least 1"),
        ("eval nowhere --video a.avi", ".mp4 or .gif"),
        ("trian", "nearest: train"),
        ("", "COMMAND"),
    ],
)
def test_a_mistake_exits_2_with_the_mend_and_leaves_nothing(command, message, cli, tmp_path):
    code, _, error = cli(*command.split())
    assert code == 2 and message in error and error.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_without_a_renderer_states_still_train_and_pixels_get_the_install_line():
    flags = ("train", *CHEETAH.split(), "--config", DEBUG, "--steps=8")
    pixels = launch(*flags, env={"MUJOCO_GL": "off"})
    states = launch(*flags, "--observation=state", env={"MUJOCO_GL": "off"})
    assert "apt-get install" in pixels.communicate()[1] and pixels.returncode == 2
    assert "no videos" in states.communicate()[1] and states.returncode == 0


def test_doctor_reports_what_works_and_a_cgroups_small_memory(cli, monkeypatch, tmp_path):
    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "membership").write_text("0::/job/step\n")
    (tmp_path / "job" / "step" / "memory.max").write_text("max\n")
    (tmp_path / "job" / "cpu.max").write_text("50000 100000\n")
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setenv("CXX", "no-such-compiler")
    code, output, _ = cli("doctor")
    assert code == 0 and "install g++" in output and "threads: 1" in output
    (tmp_path / "job" / "memory.max").write_text("500000000\n")
    code, output, _ = cli("doctor")
    assert code == 1 and "0.5 GB of this machine; set replay.capacity" in output


def test_help_shows_the_common_settings_first_and_no_pinned_value(cli, capsys):
    with pytest.raises(SystemExit):
        cli("train", "--help")
    text = capsys.readouterr().out
    first = text.partition("most used:\n")[2].partition("\n\n")[0]
    assert re.findall(r"^  --(\S+)", first, re.MULTILINE) == list(COMMON) and len(COMMON) == 12
    assert text.index("most used:") < text.index("--protocol") and "pinned" not in text


def test_a_files_settings_that_have_no_effect_are_listed(cli):
    Path("a.yaml").write_text("imagination.horizon: 5\nencoder.strides: 2\nsteps: 1")
    error = cli("train", "--env", "toys:Dot-v0", "--config", DEBUG, "--config", "a.yaml")[2]
    assert "no effect  encoder.strides, imagination.horizon\n" in error
