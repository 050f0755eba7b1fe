"""A search, from a trained run to a run folder of its own."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from worldagent.config.merge import Settings, labelled, validate
from worldagent.config.resolve import task_name
from worldagent.config.schema import Config
from worldagent.envs.make import QUICK_VIDEO
from worldagent.errors import UserError
from worldagent.loops.evaluate import check_episodes
from worldagent.loops.progress import Progress
from worldagent.machine.hardware import choose_hardware, keep_freed_memory, torch_threads
from worldagent.machine.limits import MAX_MEMORY_SHARE, tightest_limit
from worldagent.machine.renderer import choose_renderer
from worldagent.machine.stopping import StopRequest
from worldagent.runs.folder import RunFolder
from worldagent.runs.status import describe, reporting_status
from worldagent.search.loop import SearchLoop
from worldagent.search.searcher import Searcher
from worldagent.search.starts import replay_starts
from worldagent.trained import TrainedAgent

DEFAULT_MINUTES = 3
DEFAULTS = {
    "model": {"search.population": 256, "eval.every": 2000, "log.every": 50},
    "environment": {"search.population": 24, "eval.every": 5, "log.every": 1, "threads": 1},
}


def search_config(source: TrainedAgent, flags: Settings) -> Config:
    """The source's settings, without its budgets and its way of acting."""
    asked = validate(flags)
    fresh: dict[str, Any] = {f"search.{name}": each for name, each in asked.search}
    fresh |= {"search.source": str(source.run), "steps": None, "threads": None}
    fresh |= {"minutes": None if asked.steps else DEFAULT_MINUTES}
    fresh |= {"eval.policy": "actor", "explore.policy": "actor", "checkpoint.keep_at": ()}
    given = {name: each for name, each in flags.items() if each.value is not None}
    return validate(
        labelled(fresh | DEFAULTS[asked.search.scorer], "search") | given, source.config
    )


def _check_memory(config: Config) -> None:
    """A generation holds a few copies of each candidate's weights and of its rollouts' layers."""
    settings, (limit, whose) = config.search, tightest_limit()
    values = settings.hidden_size * settings.features
    if settings.scorer == "model":
        values += settings.starts * (config.sac.hidden_size + config.sac.bins)
    if (needed := 16 * values * (settings.population or 0)) > MAX_MEMORY_SHARE * limit:
        raise UserError(
            f"a generation would need {needed / 1e9:,.1f} GB, over {MAX_MEMORY_SHARE:.0%} of the "
            f"{limit / 1e9:.1f} GB {whose}; lower search.population or search.starts"
        )


def search(source: TrainedAgent, config: Config, started: float) -> Path:
    """The new folder is made only once the source is known to serve."""
    if config.logdir:
        RunFolder(config.logdir).require_unused()
        source.require_outside(config.logdir)
    check_episodes(config.eval.episodes)
    _check_memory(config)
    starts = replay_starts(source, config.seed) if config.search.scorer == "model" else None
    hardware = choose_hardware(config)
    keep_freed_memory()
    with ExitStack() as resources:
        resources.enter_context(StopRequest().listening())
        resources.enter_context(torch_threads(hardware.threads))
        env = resources.enter_context(closing(source.make_env(QUICK_VIDEO)))
        if starts:
            searcher = Searcher.in_model(config, source, starts)
        else:
            trial_env = source.make_env(QUICK_VIDEO, held_out=False)
            resources.callback(trial_env.close)
            searcher = Searcher.in_environment(config, source, trial_env)

        claim = RunFolder.claimed(config.logdir, f"{task_name(config)}-search", config.seed)
        folder = resources.enter_context(claim)
        with reporting_status(folder, f"{folder.path} holds the policy so far."):
            folder.write_config(config)
            describe(folder, hardware, choose_renderer())
            SearchLoop(config, source.spec, searcher, env, folder, Progress(config, started)).run()
    return folder.path
