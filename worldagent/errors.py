"""Errors that reach the user as a message, and notices that do not stop anything."""

import difflib
import sys
from collections.abc import Iterable

from tqdm import tqdm


class UserError(ValueError):
    """A mistake that the user can mend. The command line exits with status 2."""


class RunError(RuntimeError):
    """A run could not go on. The command line exits with status 1."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """An error that offers the valid choices nearest to `name`."""
    valid = sorted(set(choices))
    nearest = difflib.get_close_matches(name, valid, n=3)
    if not nearest and len(valid) <= 20:
        return UserError(f"unknown {kind} {name!r}; choose from: {', '.join(valid)}")
    nearest = nearest or difflib.get_close_matches(name, valid, n=3, cutoff=0)
    return UserError(f"unknown {kind} {name!r}; nearest: {', '.join(nearest)}")


def missing_extra(purpose: str, extra: str) -> UserError:
    return UserError(f'{purpose} needs an extra; in the checkout, run: pip install ".[{extra}]"')


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def notify(message: str) -> None:
    """Print to standard error, above any progress bar."""
    tqdm.write(message, file=sys.stderr)
