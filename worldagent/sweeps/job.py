"""One run of a sweep, in a process of its own."""

import fcntl
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Literal, NamedTuple

from worldagent.config import files
from worldagent.config.merge import differences
from worldagent.config.schema import Config
from worldagent.errors import UserError
from worldagent.machine.stopping import STOP_SIGNALS
from worldagent.runs.folder import RunFolder

_STOPPED = {code for number in STOP_SIGNALS for code in (128 + number, -number)}


class Outcome(NamedTuple):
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

    def run(self, threads: int) -> Outcome:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            # The trainer inherits this lock, so one that outlived a killed sweep is waited for.
            while not (self._stopping or _try_to_lock(log)):
                time.sleep(0.5)
            if self._stopping:
                return Outcome("interrupted")
            if self.is_finished():
                return Outcome("skipped", "finished earlier")
            self._process = subprocess.Popen(self._command(threads), stdout=log, stderr=log)
            if self._stopping:
                self.stop()
            code = self._process.wait()
        if code == 0 or code in _STOPPED:
            return Outcome("interrupted" if code else "finished")
        last_line = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        cause = f"killed by {signal.Signals(-code).name}" if code < 0 else last_line
        return Outcome("failed", f"{cause} (see {self.log})")

    def stop(self) -> None:
        """Ask the trainer to save and exit."""
        self._stopping = True
        if self._process:
            self._process.terminate()

    def _command(self, threads: int) -> list[str]:
        settings = self.folder.with_suffix(".yaml")
        settings.write_text(files.dump(self.config))
        where = "--resume" if RunFolder(self.folder).config.exists() else "--logdir"
        flags = [
            f"--config={settings}",
            f"{where}={self.folder}",
            f"--threads={self.config.threads or threads}",
        ]
        return [sys.executable, "-m", "worldagent", "train", *flags]


def _try_to_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
