"""One run of a sweep in a process of its own, and a sweep's runs as a Slurm job array."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Generator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import filelock

from worldagent.config.changes import learning_changes, spelled
from worldagent.config.load import dump_config
from worldagent.config.schema import Config
from worldagent.config.settings import differences
from worldagent.errors import UserError, first_line, import_extra, notify
from worldagent.runs.folder import RunFolder
from worldagent.worker import STOP_SIGNALS

MAX_REQUEUES = 100
WARNING_SECONDS = 60
USUAL_ARRAY_SIZE = 1001
_PAUSED = ("SUSPENDED", "STOPPED", "CONFIGURING", "RESIZING", "SIGNALING", "REQUEUE_HOLD")
_STOPPED = {code for number in STOP_SIGNALS for code in (128 + number, -number)}


class Ending(NamedTuple):
    status: Literal["finished", "skipped", "interrupted", "failed"]
    detail: str = ""


class Job:
    """Skips its run if that has finished, and otherwise starts or resumes it."""

    def __init__(self, config: Config, folder: Path) -> None:
        self.config = config
        self.folder = folder
        self.log = folder.with_suffix(".log")
        self._process: subprocess.Popen[bytes] | None = None
        self._stopping = False

    def is_finished(self) -> bool:
        run = RunFolder(self.folder)
        if run.read_record().get("status") != "finished":
            return False
        try:
            return differences(run.read_config(), self.config).keys() <= {"threads", "device"}
        except UserError:
            return False

    def _difference(self) -> str:
        """A resume would take a new learning rate, and the variant's runs would be unalike."""
        with suppress(UserError):
            return spelled(learning_changes(RunFolder(self.folder).read_config(), self.config))
        return ""

    def run(self, threads: int, gpu: str | None = None) -> Ending:
        """`gpu` is the one that the run may see."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held, self.log.open("ab") as log:
            while not (self._stopping or self._take_turn(held)):
                time.sleep(0.5)
            if self._stopping:
                return Ending("interrupted")
            if self.is_finished():
                return Ending("skipped", "finished earlier")
            if difference := self._difference():
                return Ending("failed", f"a sweep cannot change these settings: {difference}")
            environment = os.environ | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})
            command = self._command(threads)
            self._process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
            if self._stopping:
                self.stop()
            code = self._process.wait()
        if code == 0 or code in _STOPPED:
            return Ending("interrupted" if code else "finished")
        last_line = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        cause = f"killed by {signal.Signals(-code).name}" if code < 0 else last_line
        return Ending("failed", f"{cause} (see {self.log})")

    def stop(self) -> None:
        """Ask the trainer to save and exit."""
        self._stopping = True
        if self._process:
            self._process.terminate()

    def _take_turn(self, held: ExitStack) -> bool:
        """Not while another sweep has this run, or a trainer that outlived a killed one."""
        with ExitStack() as turn, suppress(filelock.Timeout):
            turn.enter_context(filelock.FileLock(self.folder.with_suffix(".lock"), blocking=False))
            if self.folder.is_dir():
                with RunFolder(self.folder).lock():
                    pass
            held.push(turn.pop_all())
            return True
        return False

    def _command(self, threads: int) -> list[str]:
        settings = self.folder.with_suffix(".yaml")
        settings.write_text(dump_config(self.config))
        where = "--resume" if RunFolder(self.folder).config.exists() else "--logdir"
        flags = [
            f"--config={settings}",
            f"{where}={self.folder}",
            f"--threads={self.config.threads or threads}",
        ]
        return [sys.executable, "-m", "worldagent", "train", *flags]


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

    def __call__(self) -> Ending:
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
) -> Generator[tuple[Job, Ending]]:
    """Submit the unfinished runs and wait for them. Ctrl-C cancels them."""
    executor = _executor(logdir, resources)
    from submitit.core.utils import FailedJobError, UncompletedJobError

    waiting = [job for job in jobs if not job.is_finished()]
    yield from ((job, Ending("skipped", "finished earlier")) for job in jobs if job not in waiting)
    if not waiting:
        return
    submitted: list[tuple[Job, Any]] = []
    try:
        size = _max_array_size()
        for array in (waiting[first : first + size] for first in range(0, len(waiting), size)):
            with executor.batch():
                handles = [executor.submit(SlurmTask(job, resources.cpus)) for job in array]
            submitted += zip(array, handles, strict=True)
            notify(f"Submitted {len(array)} runs as job {handles[0].job_id.partition('_')[0]}.")
        while submitted:
            time.sleep(1)
            for job, handle in [pair for pair in submitted if _has_ended(pair[1])]:
                submitted.remove((job, handle))
                try:
                    yield job, handle.result()
                except UncompletedJobError as error:
                    yield job, Ending("failed", f"{first_line(error)} (see {handle.paths.stderr})")
    except (KeyboardInterrupt, FailedJobError) as error:
        for _, handle in submitted:
            handle.cancel(check=False)
        if isinstance(error, FailedJobError):
            raise UserError(f"Slurm refused the sweep: {first_line(error)}") from None
        raise


def _has_ended(handle: Any) -> bool:
    """submitit takes every state that it does not know for an end."""
    return handle.done() and (handle.paths.result_pickle.exists() or handle.state not in _PAUSED)


def _max_array_size() -> int:
    with suppress(OSError):
        shown = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True)
        if size := re.search(r"MaxArraySize\s*=\s*(\d+)", shown.stdout):
            return max(1, int(size[1]))
    return USUAL_ARRAY_SIZE


def _executor(logdir: Path, resources: Resources) -> Any:
    submitit = import_extra("submitit", "Slurm", "slurm")
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise UserError("sbatch and srun were not found: run --slurm on a cluster's login node")
    executor = submitit.SlurmExecutor(logdir / "slurm", max_num_timeout=MAX_REQUEUES)
    executor.update_parameters(
        job_name="worldagent",
        partition=resources.partition,
        time=resources.minutes,
        cpus_per_task=resources.cpus,
        srun_args=[f"--cpus-per-task={resources.cpus}"],  # Slurm 22.05 to 23.02 do not hand it on.
        gpus_per_node=resources.gpus or None,
        mem=f"{resources.memory_gb}G",
        signal_delay_s=WARNING_SECONDS,
        additional_parameters={"requeue": True},
    )
    return executor
