"""What run.json says of a run: how it is being made, and how it ended."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from worldagent.errors import RunError, UserError, explaining_lack_of_memory, first_line, notify
from worldagent.machine.hardware import Hardware
from worldagent.runs import provenance
from worldagent.runs.folder import RunFolder


def describe(folder: RunFolder, hardware: Hardware, renderer: str) -> None:
    folder.update_record(
        status="running",
        error=None,
        versions=provenance.versions(),
        git_commit=provenance.git_commit(),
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
