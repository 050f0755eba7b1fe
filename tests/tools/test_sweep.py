import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
import submitit
from helpers import TESTS, launch, rows, status, tiny, wait_for

from worldagent import Config
from worldagent.config.load import dump_config
from worldagent.runs.folder import RunFolder
from worldagent.tools.jobs import Ending, Job, SlurmTask
from worldagent.tools.sweep import runs_that_fit, share_cores
from worldagent.training.sources import settle


@pytest.fixture(autouse=True)
def _toy_config(_isolated, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    Path("toy.yaml").write_text(dump_config(tiny(observation="state", checkpoint__every=100)))


@pytest.mark.slow
def test_a_killed_sweep_finishes_with_nothing_repeated(cli):
    flags = (
        "sweep --tasks cartpole-balance pendulum-swingup --seeds 0 1 --logdir s --config toy.yaml"
    )
    flags = [*flags.split(), "--steps=1200", "--action-repeat=1"]
    process = launch(*flags, start_new_session=True)
    try:
        wait_for(lambda: any(Path("s").glob("default/*/seed1/checkpoint.pt")))
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    before = {
        run: status(run) for run in Path("s").glob("default/*/seed?") if (run / "run.json").exists()
    }
    assert set(before.values()) == {"finished", "running"}

    code, output, _ = cli(*flags)
    assert code == 0 and output.count("finished earlier") == list(before.values()).count("finished")
    runs = list(Path("s").glob("default/*/seed?"))
    assert len(runs) == 4
    for run in runs:
        assert [row["env_steps"] for row in rows(run, "loss/critic")] == list(range(200, 1201, 200))
        assert (
            run.with_suffix(".log").read_text().count("evaluation return") == 1
            or before[run] == "running"
        )
    assert "Resuming at" in "".join(log.read_text() for log in Path("s").rglob("*.log"))
    assert cli(*flags)[1].endswith("4 skipped\n")


@pytest.mark.slow
def test_a_failed_run_does_not_stop_the_others_and_a_changed_sweep_is_refused(cli):
    flags = ["sweep", "--logdir", "s", "--config", "toy.yaml", "--env", "toys:StateDot-v0"]
    code, output, _ = cli(*flags, "toys:Broken-v0")
    assert code == 1 and "the robot fell over" in output
    assert "1 failed" in output and "1 finished" in output
    code, output, _ = cli(*flags, "--sac.n-step", 2)
    assert code == 1 and "sac.n_step is 3 in the run, not 2" in output


def test_a_job_waits_for_a_trainer_that_outlived_its_sweep():
    job = Job(tiny(), Path("s/seed0"))
    with ThreadPoolExecutor(1) as pool, RunFolder(job.folder).locked():
        ending = pool.submit(job.run, 1)
        wait_for(job.log.exists)
        with pytest.raises(TimeoutError):
            ending.result(timeout=1)
        job.stop()
        assert ending.result() == Ending("interrupted") and not Path("s/seed0.yaml").exists()


def test_variants_and_grids_multiply(cli, monkeypatch):
    planned = []
    monkeypatch.setattr(
        "worldagent.tools.sweep.run_locally",
        lambda jobs: ((planned.append(j) or j, Ending("finished")) for j in jobs),
    )
    Path("wide.yaml").write_text("sac:\n  hidden_size: 512\nsteps: 7")
    flags = "--tasks cartpole-swingup ball_in_cup-catch --seeds 3 4 --logdir s --steps 9"
    flags += " --variant ../a=wide.yaml"
    cli(
        "sweep",
        *flags.split(),
        "--grid",
        "explore.noise=0.1,linear(1, 0, 5)",
        "--grid",
        "sac.n-step=1,2",
    )
    assert len({job.folder for job in planned}) == 16
    last = planned[-1]
    assert last.folder == Path(
        "s/a+explore.noise=linear_1_0_5_+sac.n_step=2/ball_in_cup-catch/seed4"
    )
    assert (last.config.steps, last.config.sac.hidden_size, last.config.sac.n_step) == (9, 512, 2)
    assert {job.config.domain: job.config.action_repeat for job in planned} == {
        "cartpole": 8,
        "ball_in_cup": 4,
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tasks cheetah", "DOMAIN-TASK"),
        ("--seeds 0", "name the environments"),
        ("--tasks a-b --seeds 0 0", "given twice"),
        ("--tasks a-b --seeds 0 --seed 1", "two flags"),
        ("--tasks a-b --grid sac.n_setp=1", "nearest: sac.n_step"),
        ("--tasks a-b --grid sac.n_step=2,0", "sac.n_step is '0'"),
        ("--tasks a-b --grid imagination.horizon=2,4", "no effect"),
        ("--tasks a-b --variant lonely", "equals sign"),
        (f"--tasks a-b --seeds {'0 ' * 101} --grid steps={'1,' * 100}1", "the limit is 10,000"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_stops_the_sweep_before_it_starts(flags, message, cli):
    code, _, error = cli("sweep", "--logdir", "s", *flags.split())
    assert code == 2 and message in error and not Path("s").exists()


@pytest.mark.parametrize(
    ("runs", "threads", "cores", "expected"),
    [
        (6, None, 2, (2, 1)),
        (1, None, 2, (1, 2)),
        (6, 2, 2, (1, 1)),
        (3, None, 16, (3, 5)),
        (9, 3, 8, (2, 1)),
    ],
)
def test_cores_are_filled_and_not_oversubscribed(runs, threads, cores, expected):
    assert share_cores([Job(Config(threads=threads), Path("run"))] * runs, cores) == expected


def test_no_more_runs_go_at_once_than_fit_in_memory():
    jobs = [Job(Config(), Path("run"))] * 16
    assert [runs_that_fit(jobs, gigabytes * 10**9) for gigabytes in (1, 16)] == [1, 8]


def test_the_batch_script_asks_for_the_resources(cli, monkeypatch):
    Path("bin").mkdir()
    for name in ("sbatch", "srun"):
        Path("bin", name).write_text(
            '#!/bin/sh\ncp "$1" script.sh\necho "no such partition" >&2\nexit 1\n'
        )
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}:{os.environ['PATH']}")
    flags = (
        "--slurm.partition big --slurm.minutes 30 --slurm.cpus 3 --slurm.gpus 1 --slurm.memory-gb 6"
    )
    code, _, error = cli(
        "sweep", "--tasks", "a-b", "--seeds", 0, 1, 2, "--logdir", "s", *flags.split()
    )
    assert code == 2 and "no such partition" in error
    script = Path("script.sh").read_text()
    for option in (
        "array=0-2",
        "partition=big",
        "time=30",
        "cpus-per-task=3",
        "gpus-per-node=1",
        "mem=6G",
        "requeue",
    ):
        assert f"#SBATCH --{option}" in script


@pytest.mark.slow
def test_a_preempted_job_checkpoints_and_requeues():
    class Findable(SlurmTask):
        def __call__(self):
            Path("pid").write_text(str(os.getpid()))
            return super().__call__()

    executor = submitit.LocalExecutor("slurm", max_num_timeout=3)
    executor.update_parameters(timeout_min=5)
    config = tiny(env="toys:StateDot-v0", observation="state", steps=2000, checkpoint__every=100)
    with ExitStack() as resources:
        config, _ = settle(config, resources)
    handle = executor.submit(Findable(Job(config, Path("s/seed0")), threads=1))
    try:
        wait_for(Path("s/seed0/checkpoint.pt").exists)
        os.kill(int(Path("pid").read_text()), signal.SIGUSR2)
        wait_for(handle.done)
        assert handle.result() == Ending("finished")
    finally:
        handle.cancel()
    log = Path("s/seed0.log").read_text()
    assert "Stopped." in log and "Resuming at" in log and rows("s/seed0")[-1]["env_steps"] == 2000
