"""One process's work on a run, from its checks to its final status."""

import copy
from contextlib import ExitStack, closing
from pathlib import Path

import torch

from worldagent import build
from worldagent.agents.base import Agent
from worldagent.config.merge import Settings, differences, labelled, validate
from worldagent.config.resolve import resolve, step_unit, task_name
from worldagent.config.schema import Config
from worldagent.envs.make import EnvFunction, announce_import
from worldagent.errors import UserError, notify
from worldagent.loops.base import Loop, Parts
from worldagent.loops.collector import Collector
from worldagent.loops.evaluate import check_episodes
from worldagent.loops.evaluator import Evaluator
from worldagent.loops.offline import OfflineLoop
from worldagent.loops.online import OnlineLoop
from worldagent.loops.progress import Progress
from worldagent.machine.hardware import choose_hardware, keep_freed_memory, torch_threads
from worldagent.machine.stopping import StopRequest
from worldagent.runs import checkpoint
from worldagent.runs.folder import RunFolder
from worldagent.runs.status import describe, reporting_status
from worldagent.seeds import derive_seed
from worldagent.training import preflight
from worldagent.training.background import BackgroundAgent
from worldagent.training.compilation import compile_update
from worldagent.training.initial import initial_weights
from worldagent.training.settle import settle
from worldagent.training.sources import Sources


def start(config: Config, env_fn: EnvFunction | None, started: float) -> Path:
    """Train in a new folder, which is made only once the settings are known to work."""
    if config.logdir:
        RunFolder(config.logdir).require_unused()
    with ExitStack() as resources:
        session = Session(settle(config), env_fn, None, started, resources)
        claim = RunFolder.claimed(config.logdir, task_name(session.config), config.seed)
        folder = resources.enter_context(claim)
        session.run(folder)
    return folder.path


def resume(run: Path, changes: Settings, env_fn: EnvFunction | None, started: float) -> Path:
    """Continue a run. A budget among `changes` replaces both of its stored budgets."""
    folder = RunFolder.holding(run)
    stored = folder.read_config()
    if stored.search.source:
        raise UserError(f"{folder.path} holds a search, which cannot be resumed: search again")
    if "logdir" in changes:
        raise UserError("a resumed run stays in its folder: leave out --logdir, or move the folder")
    if changes.keys() & {"steps", "minutes"}:
        changes = labelled({"steps": None, "minutes": None}, "budget") | changes
    config = resolve(validate(changes, stored))
    with ExitStack() as resources:
        resources.enter_context(folder.locked())
        saved = checkpoint.load(folder.checkpoint) if folder.checkpoint.exists() else None
        preflight.check_resumable(saved.config if saved else stored, config)
        if saved is None and folder.read_record().get("has_checkpoint"):
            raise UserError(f"{folder.checkpoint} is missing: put it back to resume")
        if saved is None:
            notify(f"{folder.path} has no checkpoint yet, so the run starts again.")
        announce_import(config)
        Session(config, env_fn, saved, started, resources).run(folder)
    return folder.path


class Session:
    def __init__(
        self,
        config: Config,
        env_fn: EnvFunction | None,
        saved: checkpoint.Checkpoint | None,
        started: float,
        resources: ExitStack,
    ) -> None:
        check_episodes(config.eval.episodes)
        self.config = config
        self.saved = saved
        self.progress = Progress(config, started)
        self.stop = StopRequest()
        resources.enter_context(self.stop.listening())
        self.hardware = choose_hardware(config)
        self.sources = Sources(config, env_fn, saved, resources)
        self.initial = None
        if config.init and not saved:
            self.initial = initial_weights(config.init, config, self.sources.spec)
        self._resources = resources
        keep_freed_memory()

    def run(self, folder: RunFolder) -> None:
        config, sources = self.config, self.sources
        notify(
            preflight.first_screen(config, sources.spec, self.hardware, sources.renderer, folder)
        )
        agent = self._open_agent()
        torch.manual_seed(derive_seed(config.seed, "environment"))  # for an env that draws from it
        loop = self._make_loop(agent, folder)
        if self.saved:
            self._restore(loop, self.saved)
        with reporting_status(folder, f"Continue with: worldagent train --resume {folder.path}"):
            folder.write_config(config)
            if sources.lacks_rewards:
                folder.update_record(lacks_rewards=True)
            describe(folder, self.hardware, sources.renderer)
            if not (self.saved and self.progress.budget_spent(loop.steps)):
                folder.update_record(compiled=config.runtime.compile and self._compile(agent))
            loop.run()

    def _open_agent(self) -> Agent | BackgroundAgent:
        config, spec, hardware = self.config, self.sources.spec, self.hardware
        if self.sources.env and hardware.device.type == "cpu" and hardware.threads > 1:
            self._resources.enter_context(torch_threads(1))
            learner_hardware = hardware._replace(threads=hardware.threads - 1)
            background = BackgroundAgent(config, spec, learner_hardware, self.initial)
            return self._resources.enter_context(closing(background))
        self._resources.enter_context(torch_threads(hardware.threads))
        return build.build_agent(config, spec, hardware, self.initial)

    def _compile(self, agent: Agent | BackgroundAgent) -> bool:
        if isinstance(agent, BackgroundAgent):
            return agent.compile()
        return compile_update(agent, self.sources.spec)

    def _make_loop(self, agent: Agent | BackgroundAgent, folder: RunFolder) -> Loop:
        config, sources, hardware = self.config, self.sources, self.hardware
        sampler = build.build_sampler(config, sources.replay, hardware.device)
        evaluator = None
        if sources.eval_env:
            copied = copy.deepcopy(agent.networks)
            policy = build.build_policy(config, copied, hardware, explore=False)
            evaluator = Evaluator(
                sources.eval_env, copied.as_module(), policy, sources.record_video
            )
        parts = Parts(config, agent, sampler, evaluator, folder, self.progress, self.stop)
        if sources.env is None:
            return OfflineLoop(parts)
        explorer = build.build_explorer(config, sources.spec, agent.networks, hardware)
        return OnlineLoop(parts, Collector(sources.env, explorer, sources.replay, config.seed))

    def _restore(self, loop: Loop, saved: checkpoint.Checkpoint) -> None:
        if saved.training is None:
            raise UserError(f"{loop.folder.checkpoint} holds only weights, which cannot be resumed")
        loop.restore(saved.networks, saved.training)
        done = f"{loop.steps:,} {step_unit(self.config)}"
        spent = self.progress.budget_spent(loop.steps)
        if spent and differences(saved.config, self.config).keys() & {"steps", "minutes"}:
            raise UserError(
                f"budgets are totals, and the run has already used {done} and "
                f"{self.progress.earlier_seconds / 60:.1f} minutes; give a larger one"
            )
        advice = " Its budget is spent; raise --steps or --minutes to go on." if spent else ""
        notify(f"Resuming at {done}.{advice}")
