"""Errors that reach the user as a message, and notices that do not stop anything."""

import difflib
import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

from tqdm import tqdm


class UserError(ValueError):
    """A mistake that the user can mend. The command line exits with status 2."""


class RunError(RuntimeError):
    """A run could not go on. The command line exits with status 1."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """An error that offers the valid choices nearest to `name`."""
    valid = sorted(set(choices))
    # In capitals, or without its section, a name is far from itself letter by letter.
    folded = name.casefold()
    nearest = [each for each in valid if each.casefold() == folded]
    nearest = nearest or [each for each in valid if each.casefold().endswith(f".{folded}")]
    nearest = nearest or _close(folded, valid, cutoff=0.6)
    if not nearest and len(valid) <= 20:
        return UserError(f"unknown {kind} {name!r}; choose from: {', '.join(valid)}")
    nearest = nearest or _close(folded, valid, cutoff=0)
    return UserError(f"unknown {kind} {name!r}; nearest: {', '.join(nearest)}")


def _close(folded: str, valid: list[str], cutoff: float) -> list[str]:
    spelled = {each.casefold(): each for each in valid}
    return [spelled[each] for each in difflib.get_close_matches(folded, spelled, 3, cutoff)]


def missing_extra(purpose: str, extra: str) -> UserError:
    return UserError(f'{purpose} needs an extra; in the checkout, run: pip install ".[{extra}]"')


def import_extra(module: str, purpose: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise missing_extra(purpose, extra) from None


@contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    """For what no estimate foresaw. torch reports it as a plain RuntimeError."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "tried to allocate" not in str(error).lower():
            raise
        raise RunError("out of memory") from None


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def notify(message: str) -> None:
    """Print to standard error, above any progress bar."""
    tqdm.write(message, file=sys.stderr)
