"""A sweep as a Slurm job array."""

import shutil
import signal
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any, NamedTuple

from worldagent.errors import UserError, first_line, missing_extra, notify
from worldagent.runs.folder import RunFolder
from worldagent.sweeps.job import Job, Outcome

MAX_REQUEUES = 100
WARNING_SECONDS = 60


class Resources(NamedTuple):
    """Of each run."""

    partition: str | None = None
    minutes: int = 120
    cpus: int = 2
    gpus: int = 0
    memory_gb: int = 4


class SlurmTask:
    """What submitit runs on the node."""

    def __init__(self, job: Job, threads: int) -> None:
        self._job = job
        self._threads = threads

    def __call__(self) -> Outcome:
        outcome = self._job.run(self._threads)
        # The trainer saved because Slurm is taking the node. Returning would report the job done.
        while outcome.status == "interrupted":
            signal.pause()
        return outcome

    def checkpoint(self) -> Any:
        """submitit calls this on pre-emption or before the time limit, then requeues the job."""
        from submitit.helpers import DelayedSubmission

        job = self._job
        job.stop()
        if job.folder.exists():
            with RunFolder(job.folder).locked(wait=True):
                pass  # The trainer holds the lock until it has saved.
        return DelayedSubmission(SlurmTask(Job(job.config, job.folder), self._threads))


def run_on_slurm(
    jobs: list[Job], logdir: Path, resources: Resources
) -> Generator[tuple[Job, Outcome], None, None]:
    """Submit the unfinished runs and wait for them. Ctrl-C cancels them."""
    executor = _executor(logdir, resources)
    from submitit.core.utils import FailedJobError, UncompletedJobError

    waiting = [job for job in jobs if not job.is_finished()]
    yield from ((job, Outcome("skipped", "finished earlier")) for job in jobs if job not in waiting)
    if not waiting:
        return
    try:
        with executor.batch():
            submitted = [(job, executor.submit(SlurmTask(job, resources.cpus))) for job in waiting]
    except FailedJobError as error:
        raise UserError(f"Slurm refused the sweep: {first_line(error)}") from None
    notify(
        f"Submitted {len(waiting)} runs as Slurm job {submitted[0][1].job_id.partition('_')[0]}."
    )
    try:
        while submitted:
            time.sleep(1)
            for job, handle in [pair for pair in submitted if pair[1].done()]:
                submitted.remove((job, handle))
                try:
                    yield job, handle.result()
                except UncompletedJobError as error:
                    yield job, Outcome("failed", f"{first_line(error)} (see {handle.paths.stderr})")
    except KeyboardInterrupt:
        for _, handle in submitted:
            handle.cancel(check=False)
        raise


def _executor(logdir: Path, resources: Resources) -> Any:
    try:
        import submitit
    except ImportError:
        raise missing_extra("Slurm", "slurm") from None
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise UserError("sbatch and srun were not found: run --slurm on a cluster's login node")
    executor = submitit.SlurmExecutor(logdir / "slurm", max_num_timeout=MAX_REQUEUES)
    executor.update_parameters(
        job_name="worldagent",
        partition=resources.partition,
        time=resources.minutes,
        cpus_per_task=resources.cpus,
        gpus_per_node=resources.gpus or None,
        mem=f"{resources.memory_gb}G",
        signal_delay_s=WARNING_SECONDS,
        additional_parameters={"requeue": True},
    )
    return executor
