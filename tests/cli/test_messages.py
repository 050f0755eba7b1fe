"""Nothing is dropped or mislabelled in silence, and what cannot work is refused in one line."""

import json
import resource
import shutil
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium import spaces
from helpers import TESTS, launch, rows, tiny
from toys import Dot, StateDot

import worldagent

HEADER = "method,domain,task,env_steps,mean_return\n"


def report(cli, run, *flags):
    code, _, error = cli("report", run, "--out", "report.html", *flags)
    assert code == 0, error
    return Path("report.html").read_text()


def test_a_reference_is_matched_however_its_task_is_spelled(cheetah, cli):
    Path("a.csv").write_text(HEADER + "Rival,Cheetah,RUN,1600,777\nOther,cheeta,run,1600,5\n")
    page = report(cli, cheetah, "--reference", "a.csv", "--at", 1600)
    assert "Rival" in page and "777" in page
    assert "match no run are left out: cheeta-run" in page


def dot_run():
    return worldagent.train(tiny(env="toys:Dot-v0", eval__every=40, log__every=20, logdir="run"))


@pytest.mark.parametrize("kept", [slice(0, -1), slice(1, None), slice(0, 0)])
def test_lost_rows_are_named_by_a_report_and_by_a_resume(kept, cli):
    metrics = dot_run() / "metrics.jsonl"
    assert "lost rows" not in report(cli, "run")
    metrics.write_text("".join(metrics.read_text().splitlines(keepends=True)[kept]))
    assert "has lost rows, so the run counts as unfinished" in report(cli, "run")
    code, _, error = cli("train", "--resume", "run", "--steps", 120)
    assert code == 0 and "has lost rows" in error
    assert "lost rows before the run was resumed" in report(cli, "run")


def test_a_stored_run_without_a_count_of_its_metrics_is_checked_by_its_checkpoint(cli):
    metrics = shutil.copytree(TESTS / "samples" / "format-1", Path("run")) / "metrics.jsonl"
    assert "lost rows" not in report(cli, "run")
    metrics.write_text(metrics.read_text().partition("\n")[2])
    assert "lost rows" in report(cli, "run")


def test_metrics_that_an_editor_saved_again_resume_whole(cli):
    before = rows(run := dot_run())
    compact = (json.dumps(row, separators=(",", ":")) for row in before)
    (run / "metrics.jsonl").write_text("\r\n\r\n".join(compact), "utf-8-sig")
    assert "lost" not in report(cli, run)
    code, _, error = cli("train", "--resume", run, "--steps", 120)
    assert code == 0 and "lost" not in error and rows(run)[: len(before)] == before


def test_a_resume_keeps_metrics_that_it_cannot_read(cli):
    metrics = dot_run() / "metrics.jsonl"
    metrics.write_bytes(unreadable := metrics.read_text().encode("utf-16"))
    assert cli("train", "--resume", "run", "--steps", 120)[0] == 0
    assert [path.read_bytes() for path in Path("run").glob("metrics-damaged-*")] == [unreadable]


def test_pendulum_plays_in_real_time(cli):
    run = worldagent.train(tiny(env="Pendulum-v1", observation="state", steps=1, time_limit=39))
    assert cli("eval", run, "--video", "a.mp4")[0] == 0
    assert imageio_ffmpeg.count_frames_and_secs("a.mp4")[1] == pytest.approx(40 * 0.05, abs=0.1)


@pytest.mark.parametrize(("dt", "fps"), [(0.25, 4), (0.001, 10), (3600, 10), (None, 10)])
def test_a_step_lasts_dt_unless_that_is_the_physics_own(dt, fps):
    timed = type("Timed", (Dot,), {"dt": dt})
    env = worldagent.make_env(worldagent.train(tiny(steps=1), timed), timed)
    assert env.metadata["render_fps"] == pytest.approx(fps)


@pytest.mark.parametrize(
    ("text", "hint"),
    [("STEPS: 5", "steps"), ("SAC:\n  n_step: 2", "sac"), ("Discount: 0.9", "sac.discount")],
)
def test_a_setting_in_capitals_or_without_its_section_gets_its_own_name_as_the_hint(
    text, hint, cli
):
    Path("a.yaml").write_text(text)
    code, _, error = cli("train", "--config", "a.yaml")
    assert code == 2 and error.endswith(f"nearest: {hint}\n")


def test_collected_states_are_not_announced_as_exorls(cli):
    run = worldagent.train(tiny(env="toys:StateDot-v0", observation="state", steps=1))
    assert cli("collect", run, "--episodes", 1, "--out", "data")[0] == 0
    code, _, error = cli("train", "--data", "data", "--config", "debug", "--steps", 1)
    assert code == 0 and "state layout" in error and "ExORL" not in error


def refused_under_a_limit(*flags):
    """The limit also keeps a refusal that fails from taking the machine's memory."""
    process = launch(
        "train", "--env", "toys:Dot-v0", "--config", "debug", "--logdir", "run", *flags,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9,) * 2),
    )  # fmt: skip
    error = process.communicate()[1]
    assert process.returncode == 2 and error.count("\n") == 1 and not Path("run").exists(), error
    return error


@pytest.mark.parametrize(
    ("flags", "mend"),
    [
        (["--training.batch-size", 16384, "--pixels.size", 256], "lower training.batch_size"),
        (["--encoder.channels", 8192, "--encoder.hidden-size", 8192], "lower their sizes"),
        (["--replay.capacity", 2_000_000], "ulimit leaves; set replay.capacity"),
        (["--eval.episodes", 10**9], "the limit is 100,000"),
    ],
)
@pytest.mark.slow
def test_what_cannot_fit_in_memory_is_refused(flags, mend):
    assert mend in refused_under_a_limit(*flags)


def test_other_commands_refuse_it_too(cheetah, cli, monkeypatch):
    assert "the limit is 100,000" in cli("eval", cheetah, "--episodes", 10**9)[2]
    monkeypatch.setattr("worldagent.machine.memory_limit", lambda: 10**8)
    code, _, error = cli("search", cheetah, "--search.population", 8192)
    assert code == 2 and "lower search.population" in error


def test_running_out_of_memory_midway_is_named():
    class Greedy(StateDot):
        def step(self, action):
            self.lived = getattr(self, "lived", 0) + 1
            if self.lived == 50:
                np.empty(2**60, np.uint8)
            return super().step(action)

    with pytest.raises(RuntimeError, match="stopped: out of memory"):
        worldagent.train(tiny(observation="state"), Greedy)


@pytest.mark.parametrize(
    "space", [Dot.observation_space, spaces.Dict(camera=Dot.observation_space)], ids=["box", "dict"]
)
def test_a_nested_tuple_in_place_of_an_image_is_refused(space):
    class Nested(Dot):
        observation_space = space

        def observe(self):
            return self.render(), (1, 2)

    with pytest.raises(ValueError, match="the environment gave a tuple"):
        worldagent.train(tiny(), Nested)
