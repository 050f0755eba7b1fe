"""One process's work on a run, from its checks to its final status."""

import copy
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import torch

from worldagent import build, plugins
from worldagent.agent.base import Agent
from worldagent.config.changes import check_resumable, learning_changes, with_changes_on_record
from worldagent.config.idle import check_flags_act
from worldagent.config.resolve import resolve, step_unit, task_name
from worldagent.config.schema import Config
from worldagent.config.settings import Settings, differences, labelled, validate
from worldagent.data.surveys import held_out_rows
from worldagent.envs.gymnasium_envs import EnvFunction, OwnEnv
from worldagent.envs.make import announce_import
from worldagent.envs.opengl import render_on_gpu
from worldagent.errors import UserError, notify
from worldagent.machine import choose_hardware, find_cpp_compiler, keep_freed_memory, torch_threads
from worldagent.nets.networks import Networks
from worldagent.runs import checkpoint
from worldagent.runs.checkpoint import Checkpoint
from worldagent.runs.folder import RunFolder
from worldagent.runs.status import record_start, reporting_status
from worldagent.seeds import derive_seed
from worldagent.training.background import BackgroundAgent
from worldagent.training.compiler import compile_stages
from worldagent.training.courses import Offline, Online
from worldagent.training.evaluation import Evaluator, Judge, check_episodes
from worldagent.training.gpu import QueuedAgent
from worldagent.training.held_out import HeldOutJudge
from worldagent.training.loop import Callback, Loop
from worldagent.training.overview import first_screen
from worldagent.training.progress import Progress, StopRequest
from worldagent.training.rollout import Collector
from worldagent.training.sources import Sources, settle

AnyAgent = Agent | BackgroundAgent | QueuedAgent


def start(
    config: Config,
    env_fn: EnvFunction | None,
    started: float,
    callback: Callback | None = None,
    flags: Settings | None = None,
) -> Path:
    """Train in a new folder, which is made only once the settings and `flags` are known to work."""
    if config.logdir:
        RunFolder(config.logdir).require_unused()
    _render_where_it_learns(config)
    with ExitStack() as resources:
        config, first = settle(config, resources, env_fn)
        check_flags_act([config], flags or {})
        session = Session(config, env_fn, first, None, started, resources)
        claim = RunFolder.claimed(config.logdir, task_name(session.config), config.seed)
        folder = resources.enter_context(claim)
        session.run(folder, callback)
    return folder.path


def resume(
    run: Path,
    changes: Settings,
    env_fn: EnvFunction | None,
    started: float,
    callback: Callback | None = None,
) -> Path:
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
    _render_where_it_learns(config)
    with ExitStack() as resources:
        resources.enter_context(folder.locked())
        saved = checkpoint.load(folder.checkpoint) if folder.checkpoint.exists() else None
        check_resumable(saved.config if saved else stored, config)
        changed = learning_changes(saved.config if saved else stored, config)
        check_flags_act([config], {name: changes[name] for name in changed.keys() & changes.keys()})
        if saved and saved.training:
            steps = saved.training["agent"]["updates"] if config.data else saved.env_steps
            config = with_changes_on_record(saved.config, config, steps)
        if saved is None and folder.read_record().get("has_checkpoint"):
            raise UserError(f"{folder.checkpoint} is missing: put it back to resume")
        if saved is None:
            notify(f"{folder.path} has no checkpoint yet, so the run starts again.")
        if removed := config.pinned.removed:
            notify(f"The run goes on without settings that no longer exist: {', '.join(removed)}.")
        announce_import(config)
        Session(config, env_fn, None, saved, started, resources).run(folder, callback)
    return folder.path


def _render_where_it_learns(config: Config) -> None:
    if (device := choose_hardware(config).device).type == "cuda":
        render_on_gpu(device.index or 0)


class Session:
    def __init__(
        self,
        config: Config,
        env_fn: EnvFunction | None,
        first: OwnEnv | None,
        saved: Checkpoint | None,
        started: float,
        resources: ExitStack,
    ) -> None:
        check_episodes(config.eval.episodes)
        plugins.import_classes(
            [*plugins.learned_classes(config), config.explore.policy, config.eval.policy]
        )
        self.config = config
        self.saved = saved
        self.progress = Progress(config, started)
        self.stop = StopRequest()
        resources.enter_context(self.stop.listening())
        self.hardware = choose_hardware(config)
        self.sources = Sources(config, env_fn, first, saved, resources)
        self._resources = resources
        keep_freed_memory()

    def run(self, folder: RunFolder, callback: Callback | None) -> None:
        config, sources = self.config, self.sources
        notify(first_screen(config, sources, self.hardware, folder))
        agent = self._open_agent()
        torch.manual_seed(derive_seed(config.seed, "environment"))  # for an env that draws from it
        course = self._course(agent, folder)
        if self.saved:
            self._restore(course, folder, self.saved)
        judge = self._judge(agent.networks, folder)
        loop = Loop(config, course, judge, folder, self.progress, self.stop, callback)
        if self.saved and self.saved.training:
            loop.restore(self.saved.training, self.saved.config)
            self._announce_resume(course, self.saved)
        with reporting_status(folder, f"Continue with: worldagent train --resume {folder.path}"):
            folder.write_config(config)
            course.store.prune()
            if sources.lacks_rewards:
                folder.update_record(lacks_rewards=True)
            record_start(folder, self.hardware, sources.renderer)
            if not (self.saved and self.progress.budget_spent(course.steps)):
                folder.update_record(compiled=False)
            loop.run(partial(self._compile, agent, folder) if self._can_compile() else None)

    def _open_agent(self) -> AnyAgent:
        config, sources, hardware = self.config, self.sources, self.hardware
        # Another process cannot import a class that the running script or notebook defines.
        importable = "__main__" not in plugins.modules_of(plugins.learned_classes(config))
        if sources.envs and hardware.device.type == "cpu" and hardware.threads > 1 and importable:
            self._resources.enter_context(torch_threads(1))
            learner_hardware = hardware._replace(threads=hardware.threads - 1)
            background = BackgroundAgent(config, sources.spec, learner_hardware, sources.initial)
            return self._resources.enter_context(closing(background))
        self._resources.enter_context(torch_threads(hardware.threads))
        agent = build.build_agent(config, sources.spec, hardware, sources.initial)
        return agent if hardware.device.type == "cpu" else QueuedAgent(agent)

    def _can_compile(self) -> bool:
        if self.config.runtime.compile and find_cpp_compiler() is None:
            notify("No C++ compiler, such as g++, was found, so updates run eagerly and slower.")
            return False
        return self.config.runtime.compile

    def _compile(self, agent: AnyAgent, folder: RunFolder) -> None:
        notify("Compiling the update, which takes about a minute the first time.")
        if isinstance(agent, BackgroundAgent):
            cause = agent.compile()
        else:
            agent = agent.finished() if isinstance(agent, QueuedAgent) else agent
            cause = compile_stages(agent, self.sources.spec, *agent.stages)
        if cause:
            notify(
                f"Compiling failed, so a stage of the update runs eagerly and more slowly: {cause}"
            )
        folder.update_record(compiled=not cause)

    def _course(self, agent: AnyAgent, folder: RunFolder) -> Offline:
        config, sources = self.config, self.sources
        sampler = build.build_sampler(config, sources.replay, self.hardware.device)
        if sources.envs is None:
            return Offline(config, agent, sampler, folder)
        policy = build.build_policy(
            config, sources.spec, agent.explorer(), self.hardware, explore=True
        )
        is_lent = sources.envs is sources.eval_envs
        collector = Collector(sources.envs, policy, sources.replay, config, is_lent=is_lent)
        return Online(config, agent, sampler, folder, collector)

    def _judge(self, networks: Networks, folder: RunFolder) -> Judge | None:
        config, sources, envs = self.config, self.sources, self.sources.eval_envs
        copied = copy.deepcopy(networks).eval()
        policy = build.build_policy(config, sources.spec, copied, self.hardware, explore=False)
        evaluator = Evaluator(config, envs, copied, policy, sources.record_video) if envs else None
        if config.imitates:
            rows = held_out_rows(sources.replay, config.imitation.held_out)
            if rows.any():
                return HeldOutJudge(
                    sources.replay, rows, copied, policy, folder.held_out, evaluator
                )
        return evaluator

    def _restore(self, course: Offline, folder: RunFolder, saved: Checkpoint) -> None:
        if saved.training is None:
            raise UserError(f"{folder.checkpoint} holds only weights, which cannot be resumed")
        if saved.config.training.batch_size != self.config.training.batch_size:
            agent = saved.training["agent"]
            for name in [n for n in agent["learners"] if n.startswith(("encoded.", "recent."))]:
                del agent["learners"][name]
            agent["owes_control"] = False
        course.restore(saved.networks, saved.training)

    def _announce_resume(self, course: Offline, saved: Checkpoint) -> None:
        done = f"{course.steps:,} {step_unit(self.config)}"
        spent = self.progress.budget_spent(course.steps)
        changed = differences(saved.config, self.config).keys()
        if spent and changed & {"steps", "minutes", "pinned.changes"}:
            raise UserError(
                f"budgets are totals, and the run has already used {done} and "
                f"{self.progress.earlier_seconds / 60:.1f} minutes; give a larger one"
            )
        advice = " Its budget is spent; raise --steps or --minutes to go on." if spent else ""
        notify(f"Resuming at {done}.{advice}")
        for change in self.config.pinned.changes[len(saved.config.pinned.changes) :]:
            notify(f"Changing {change}.")
