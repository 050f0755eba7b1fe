"""How many files a reader crosses to follow one step or one update, by a trace."""

import itertools
import re
import sys
from pathlib import Path

from helpers import tiny

import worldagent
from worldagent.training.courses import Offline
from worldagent.training.rollout import Collector

PACKAGE = Path(worldagent.__file__).parent


def files_crossed(monkeypatch, owner, method, on_call, **settings):
    """By one call of a method in a run of cheetah-run."""
    original, calls, crossed = getattr(owner, method), itertools.count(1), set()

    def traced(*arguments):
        if next(calls) == on_call:
            sys.setprofile(lambda frame, *_: crossed.add(Path(frame.f_code.co_filename)))
        try:
            return original(*arguments)
        finally:
            sys.setprofile(None)

    monkeypatch.setattr(owner, method, traced)
    worldagent.train(
        tiny(domain="cheetah", task="run", envs=None, steps=300, time_limit=100, **settings)
    )
    return {
        path.relative_to(PACKAGE).as_posix() for path in crossed if path.is_relative_to(PACKAGE)
    }


def documented(heading):
    manual = (PACKAGE.parent / "docs" / "architecture.md").read_text()
    return set(re.findall(r"`([\w/]+\.py)`", manual.partition(heading)[2].partition("\n\n")[0]))


def test_an_environment_step_crosses_the_eight_files_that_the_manual_lists(monkeypatch):
    crossed = files_crossed(monkeypatch, Collector, "step", on_call=7)
    assert crossed == documented("**One step") and len(crossed) <= 8


def test_an_update_crosses_the_eleven_files_that_the_manual_lists(monkeypatch):
    crossed = files_crossed(monkeypatch, Offline, "learn", on_call=3)
    # With two cores, the same update runs in the process that this file starts.
    crossed.add("training/background.py")
    assert crossed == documented("**One update") and len(crossed) <= 11
