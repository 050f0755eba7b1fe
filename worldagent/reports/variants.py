"""Groups runs that differ only in task and seed."""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from worldagent.config.former import former_protocol
from worldagent.config.merge import replace, values_of
from worldagent.config.resolve import action_repeat, camera, discount, resolve, zoom
from worldagent.config.schema import Config
from worldagent.reports.runs import Run
from worldagent.runs.folder import file_name

_NOT_PART_OF_A_VARIANT = (
    "domain", "task", "env", "seed", "device", "threads", "log.every", "checkpoint.every",
    "checkpoint.keep_at", "eval.every", "eval.episodes", "eval.video",
)  # fmt: skip
_SOURCES = ("data", "init", "replay.prefill", "search.source")
_BY_TASK = "by task"
MAX_NAME_LENGTH = 45


@dataclass(frozen=True, eq=False)
class Variant:
    name: str
    settings: dict[str, str]  # those on which the variants differ
    runs: list[Run]

    def runs_of(self, task: str) -> list[Run]:
        return sorted(
            (run for run in self.runs if run.task == task), key=lambda run: run.config.seed
        )

    def scores(self, task: str, env_steps: int | None) -> np.ndarray:
        scores = (run.score(env_steps) for run in self.runs_of(task))
        return np.array([score for score in scores if score is not None])


def group_variants(runs: list[Run]) -> list[Variant]:
    """A variant is named after a sweep's folder, or else by the settings that set it apart."""
    settings = _comparable_settings(runs)
    differing = [
        name for name in settings[runs[0]] if len({each[name] for each in settings.values()}) > 1
    ]
    groups = defaultdict(list)
    for run in runs:
        groups[_sweep_label(run), tuple((name, settings[run][name]) for name in differing)].append(
            run
        )
    labels = Counter(label for label, _ in groups)
    variants = []
    for number, ((label, values), members) in enumerate(groups.items(), start=1):
        spelled = ", ".join(f"{name}={value}" for name, value in values)
        if len(spelled) > MAX_NAME_LENGTH:
            spelled = f"settings {number}"
        name = label if label and labels[label] == 1 else f"{label} {spelled}".strip()
        variants.append(Variant(name or "runs", dict(values), members))
    return sorted(variants, key=lambda variant: (variant.name != "default", variant.name))


def _sweep_label(run: Run) -> str:
    path = run.folder.path.resolve()
    in_sweep = path.parts[-2:] == (file_name(run.task), f"seed{run.config.seed}")
    return path.parent.parent.name if in_sweep else ""


def _comparable_settings(runs: list[Run]) -> dict[Run, dict[str, str]]:
    """A default that depends on the task reads "by task", so that it does not split a variant.

    The exception is a value that the same sweep variant sets on purpose for all its tasks.
    """
    settings = {}
    values = {run: values_of(resolve(run.config)) for run in runs}
    chosen = {
        (_sweep_label(run), name, values[run][name])
        for run in runs
        for name in _unusual(run.config)
    }
    # So does a source, unless runs of one task are told apart by it.
    sources: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for run, name in itertools.product(runs, _SOURCES):
        sources[run.task, name] |= {values[run][name]} - {None}
    for run in runs:
        label = _sweep_label(run)
        shown = {
            name: str(value)
            for name, value in values[run].items()
            if name not in _NOT_PART_OF_A_VARIANT
        }
        for name in _SOURCES:
            if values[run][name] and len(sources[run.task, name]) == 1:
                shown[name] = _BY_TASK
        if run.config.data:
            shown["replay.capacity"] = _BY_TASK
        for name in ("action_repeat", "sac.discount", "pixels.camera", "pixels.zoom"):
            on_purpose = label and (label, name, values[run][name]) in chosen
            if not (on_purpose or name in _unusual(run.config)):
                shown[name] = _BY_TASK
        settings[run] = shown
    return settings


def _unusual(config: Config) -> list[str]:
    bare = replace(config, dict.fromkeys(("action_repeat", "pixels.camera", "pixels.zoom")))
    usual = {
        "action_repeat": action_repeat(config) == action_repeat(bare),
        "sac.discount": discount(config) == discount(replace(config, {"sac.discount": None})),
        "pixels.camera": camera(config) == camera(bare),
        "pixels.zoom": zoom(config) == zoom(bare),
    }
    former = former_protocol(config).items() & {
        ("pixels.zoom", zoom(config)),
        ("sac.discount", discount(config)),
    }
    return [name for name, is_usual in usual.items() if not (is_usual or name in dict(former))]
