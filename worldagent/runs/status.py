"""What run.json says of a run: the code and machine that make it, and how it ended."""

import platform
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

from worldagent.errors import RunError, UserError, explaining_lack_of_memory, first_line, notify
from worldagent.machine import Hardware
from worldagent.runs.folder import RunFolder

PACKAGES = ("worldagent", "torch", "numpy", "gymnasium", "dm_control", "mujoco")


def record_start(folder: RunFolder, hardware: Hardware, renderer: str) -> None:
    folder.update_record(
        status="running",
        error=None,
        versions=versions(),
        git_commit=git_commit(),
        device=str(hardware.device),
        threads=hardware.threads,
        precision=hardware.precision,
        renderer=renderer,
    )


@contextmanager
def reporting_status(folder: RunFolder, advice_when_stopped: str) -> Iterator[None]:
    try:
        with explaining_lack_of_memory():
            yield
        folder.update_record(status="finished")
    except KeyboardInterrupt:
        folder.update_record(status="interrupted")
        notify(f"Stopped. {advice_when_stopped}")
        raise
    except Exception as error:
        cause = (
            error.strerror if isinstance(error, OSError) and error.strerror else first_line(error)
        )
        with suppress(OSError):
            folder.update_record(status="failed", error=cause)
        if isinstance(error, OSError | RunError | UserError):
            kept = (
                "Its last checkpoint is whole"
                if folder.checkpoint.exists()
                else "It has no checkpoint"
            )
            raise RunError(f"{folder.path} stopped: {cause}. {kept}.") from error
        raise


def versions() -> dict[str, str | None]:
    return {"python": platform.python_version()} | {name: _version(name) for name in PACKAGES}


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def git_commit() -> str | None:
    """Of the checkout that worldagent runs from, if it is one."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return (
            subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip() or None
        )
    except OSError:
        return None
