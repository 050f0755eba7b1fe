"""Other systems, drivers, disks and clusters, as far as they can be acted out here."""

import errno
import os
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import filelock
import psutil
import pytest
import torch
from helpers import DEBUG, TESTS, launch, rows, status, tiny, wait_for

import worldagent
from worldagent import machine
from worldagent.envs import gl_probe
from worldagent.tools import jobs, sweep

# Every process of the test runs this first. The libraries that are imported before it choose their
# own code by the system's name.
WITHOUT_POSIX = """
import multiprocessing, os, signal, sys, types
import filelock, psutil, subprocess, asyncio, torch, joblib, tensorboard.compat.proto.event_pb2

psutil.signal = types.SimpleNamespace(**vars(signal))  # It kills a slow child in its own way.
for name in ("fcntl", "resource", "pwd", "grp", "termios", "pty", "tty"):
    sys.modules[name] = None
for name in ("SIGUSR1", "SIGUSR2", "SIGKILL", "SIGHUP", "SIGALRM", "SIGQUIT", "pause", "alarm"):
    delattr(signal, name)
for name in ("sysconf", "killpg", "fork", "setsid", "getpgid", "symlink", "nice"):
    delattr(os, name)
multiprocessing.set_start_method("spawn")
"""


@pytest.mark.slow
def test_the_commands_work_without_what_only_posix_has():
    Path("sitecustomize.py").write_text(WITHOUT_POSIX)
    paths = os.pathsep.join(map(str, [Path.cwd(), TESTS, TESTS.parent]))
    for command in (
        "--help",
        "train --env toys:Dot-v0 --config debug --steps 80 --threads 2 --logdir run",
        "train --resume run --steps 100",
        "eval run --video run.mp4",
    ):
        process = launch(*command.split(), env={"PYTHONPATH": paths})
        error = process.communicate()[1]
        assert process.returncode == 0 and "sitecustomize" not in error, error
    assert rows("run")[-1]["env_steps"] == 100 and Path("run.mp4").stat().st_size


def test_a_wheel_lists_every_package_and_the_checkout_has_no_link():
    root = TESTS.parent
    listed = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    files = [*root.glob("worldagent/**/*.py"), *root.glob("configs/**/*.yaml")]
    folders = {".".join(path.parent.relative_to(root).parts) for path in files}
    assert set(listed) == {name.replace("configs", "worldagent.presets") for name in folders}
    assert not any(path.is_symlink() for path in root.glob("worldagent/**/*"))


def test_without_dm_control_one_line_says_what_to_run(cli, monkeypatch):
    monkeypatch.setattr("worldagent.envs.make.find_spec", lambda _: None)
    code, _, error = cli("train", "--domain", "cheetah", "--task", "run")
    assert code == 2 and error.endswith("run: pip install --no-deps dm_control\n")


def test_an_unusable_driver_falls_back_to_the_cpu_with_one_line(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    machine.usable_gpus.cache_clear()
    try:
        run = worldagent.train(tiny(env="toys:Dot-v0", steps=60))
    finally:
        machine.usable_gpus.cache_clear()
    assert status(run) == "finished" and capsys.readouterr().err.count("NVIDIA driver") == 1


needs_egl = pytest.mark.skipif(os.environ["MUJOCO_GL"] != "egl", reason="It acts on EGL.")


@needs_egl
@pytest.mark.slow
def test_the_back_end_may_be_in_capitals_and_a_wrong_device_is_named():
    flags = ["train", "--domain", "cheetah", "--task", "run", "--config", DEBUG, "--steps", 8]
    capitals = launch(*flags, "--threads", 1, env={"MUJOCO_GL": "EGL"})
    absent = launch(*flags, env={"MUJOCO_GL": "", "MUJOCO_EGL_DEVICE_ID": "99"})
    assert "renderer   egl" in capitals.communicate()[1] and capitals.returncode == 0
    assert "MUJOCO_EGL_DEVICE_ID=99 is no device" in absent.communicate()[1]


@needs_egl
def test_dm_control_draws_through_mujocos_own_context_as_it_must_on_macos():
    script = f"import runpy; runpy.run_path({gl_probe.__file__!r})['draw'](lends_context=True)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@needs_egl
def test_triton_is_imported_before_any_gl_library():
    Path("triton.py").write_text("import sys; print('mujoco' in sys.modules)")
    script = "from worldagent.envs.opengl import choose_renderer; choose_renderer()"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_a_sweeps_runs_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(sweep, "usable_gpus", lambda: 2)
    monkeypatch.setattr(sweep, "available_cores", lambda: 2)
    monkeypatch.setattr(jobs.Job, "run", lambda _, threads, gpu: jobs.Ending("finished", gpu))
    planned = [jobs.Job(tiny(), Path(name)) for name in "ab"]
    assert {ending.detail for _, ending in sweep.run_locally(planned)} == {"3", "5"}


def test_a_suspended_job_has_not_ended():
    def handle(state):
        paths = SimpleNamespace(result_pickle=Path("absent"))
        return SimpleNamespace(done=lambda: True, state=state, paths=paths)

    assert not jobs._has_ended(handle("SUSPENDED")) and jobs._has_ended(handle("NODE_FAIL"))


def test_a_sweep_is_split_into_arrays_and_cancelled_whole_if_one_is_refused(cli, monkeypatch):
    scripts = {
        "scontrol": "echo 'MaxArraySize            = 3'",
        "sbatch": 'cat "$1" >> scripts; [ -e taken ] && exit 1; touch taken; echo job 77',
        "scancel": 'echo "$@" >> cancelled',
        "srun": "",
    }
    for name, text in scripts.items():
        Path(name).write_text(f"#!/bin/sh\n{text}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    flags = ["--tasks", "a-b", "--seeds", *range(5), "--logdir", "s", "--slurm.cpus", 3]
    code, _, error = cli("sweep", *flags)
    submitted = Path("scripts").read_text()
    assert code == 2 and "Submitted 3 runs as job 77" in error and "Slurm refused" in error
    assert "--array=0-2" in submitted and "--array=0-1" in submitted
    assert any("srun" in line and "--cpus-per-task=3" in line for line in submitted.splitlines())
    assert Path("cancelled").read_text().split() == ["77_0", "77_1", "77_2"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (OSError(errno.EROFS, os.strerror(errno.EROFS)), "Read-only file system"),
        (OSError(errno.ENOLCK, os.strerror(errno.ENOLCK)), "has no file locks"),
        (NotImplementedError("no flock"), "has no file locks"),
    ],
)
def test_a_folder_that_cannot_be_locked_is_named_and_its_run_resumes(fault, message, cli):
    def refuse(*_, **__):
        raise fault

    run = worldagent.train(tiny(env="toys:Dot-v0", steps=60))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(filelock.FileLock, "acquire", refuse)
        code, _, error = cli("train", "--resume", run, "--steps", 70)
    assert code == 2 and message in error
    assert cli("train", "--resume", run, "--steps", 70)[0] == 0


@pytest.mark.slow
def test_a_killed_learner_is_named_and_the_run_resumes(cli):
    flags = ["--env", "toys:Dot-v0", "--config", DEBUG, "--checkpoint.every", 100, "--threads", 2]
    process = launch("train", *flags, "--steps", 10**6, "--logdir", "run")
    try:
        wait_for(Path("run/checkpoint.pt").exists)
        for child in psutil.Process(process.pid).children():
            if "spawn_main" in " ".join(child.cmdline()):
                child.kill()
        error = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert process.returncode == 1 and "the learner process died" in error
    steps = rows("run")[-1]["env_steps"] + 200 if rows("run") else 400
    assert cli("train", "--resume", "run", "--steps", steps, "--threads", 1)[0] == 0


@pytest.mark.slow
def test_no_tensor_is_left_on_the_wrong_device():
    quick = "--config debug --eval.video false --steps"
    commands = [
        f"train --env toys:Robot-v0 {quick} 60 --pixels.size 16 --augment.rotation 5 --logdir run",
        "train --resume run --steps 64",
        f"train --env toys:Buttons-v0 --observation state {quick} 60 --imagination.weight 0.5",
        f"train --env toys:StateDot-v0 --observation state {quick} 60 --eval.policy planner",
        f"train --env toys:Dot-v0 {quick} 60 --model.recall 4 --model.contrastive-weight 1"
        " --model.permuted true --encoder.network lip --logdir remembers",
        "train --resume remembers --steps 64",
        f"train --data run {quick} 2 --env toys:Robot-v0 --init run",
        "train --data run --config diffusion --steps 2 --imitation.held-out 0.5",
    ]
    script = [sys.executable, TESTS / "stand_in.py", *commands]
    paths = {"PYTHONPATH": f"{TESTS}{os.pathsep}{TESTS.parent}"}
    result = subprocess.run(script, env=os.environ | paths, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stderr.count("device     standin") == len(commands)
