"""One process's work on a run, from its checks to its final status."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from worldagent import build
from worldagent.agent import Agent
from worldagent.config.merge import Settings, differences, labelled, validate
from worldagent.config.resolve import resolve, task_name
from worldagent.config.schema import Config
from worldagent.data.replay import Replay
from worldagent.envs.make import EnvFunction, announce_import, make_env, spec_of, why_no_video
from worldagent.errors import RunError, UserError, first_line, notify
from worldagent.loops.collector import Collector
from worldagent.loops.online import OnlineLoop
from worldagent.loops.progress import Progress
from worldagent.machine.hardware import Hardware, choose_hardware, keep_freed_memory, torch_threads
from worldagent.machine.renderer import choose_renderer
from worldagent.machine.stopping import StopRequest
from worldagent.runs import checkpoint, provenance
from worldagent.runs.folder import RunFolder
from worldagent.training import preflight
from worldagent.training.background import BackgroundAgent
from worldagent.training.compilation import compile_update
from worldagent.types import Env


def start(config: Config, env_fn: EnvFunction | None, started: float) -> Path:
    """Train in a new folder, which is made only once the settings are known to work."""
    if config.logdir:
        RunFolder(config.logdir).require_unused()
    with ExitStack() as resources:
        session = Session(resolve(config), env_fn, started, resources)
        named = config.logdir and RunFolder(config.logdir)
        folder = named or RunFolder.under_logs(task_name(config), config.seed)
        resources.enter_context(folder.locked())
        folder.require_unused()
        session.run(folder, None)
    return folder.path


def resume(run: Path, changes: Settings, env_fn: EnvFunction | None, started: float) -> Path:
    """Continue a run. A budget among `changes` replaces both of its stored budgets."""
    folder = RunFolder(run.parent if run.name == "checkpoint.pt" else run)
    stored = folder.read_config()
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
        Session(config, env_fn, started, resources).run(folder, saved)
    return folder.path


class Session:
    def __init__(
        self, config: Config, env_fn: EnvFunction | None, started: float, resources: ExitStack
    ) -> None:
        self.config = config
        self.progress = Progress(config, started)
        self.stop = StopRequest()
        resources.enter_context(self.stop.listening())
        self.hardware: Hardware = choose_hardware(config)
        self.env: Env = resources.enter_context(closing(make_env(config, env_fn)))
        self.spec = spec_of(self.env, config)
        preflight.check_memory(config, self.spec)
        self.eval_env: Env = make_env(config, env_fn, held_out=True)
        resources.callback(self.eval_env.close)
        if self.eval_env.unwrapped is self.env.unwrapped:
            raise UserError(
                "env_fn must make a new environment each time: evaluation needs its own"
            )
        self.record_video = self._can_record()
        self._resources = resources
        keep_freed_memory()

    def run(self, folder: RunFolder, saved: checkpoint.Checkpoint | None) -> None:
        config, spec, hardware = self.config, self.spec, self.hardware
        notify(preflight.first_screen(config, spec, hardware, folder))
        agent, compile_agent = self._open_agent()
        replay = Replay(spec, config.replay.capacity, config.pixels.shift)
        explorer = build.build_explorer(config, spec, agent.networks, hardware)
        loop = OnlineLoop(
            config,
            agent,
            Collector(self.env, explorer, replay, config.seed),
            replay,
            build.build_sampler(config, replay, hardware.device),
            self.eval_env,
            build.build_policy(config, agent.networks, hardware, explore=False),
            self.record_video,
            folder,
            self.progress,
            self.stop,
        )
        if saved:
            self._restore(loop, saved)
        with _reporting_status(folder):
            folder.write_config(config)
            self._describe(folder)
            if not (saved and self.progress.budget_spent(loop.env_steps)):
                folder.update_record(compiled=config.runtime.compile and compile_agent())
            loop.run()

    def _open_agent(self) -> tuple[Agent | BackgroundAgent, Callable[[], bool]]:
        """The agent, and the function that compiles its update."""
        config, spec, hardware = self.config, self.spec, self.hardware
        if hardware.device.type == "cpu" and hardware.threads > 1:
            self._resources.enter_context(torch_threads(1))
            background = BackgroundAgent(
                config, spec, hardware._replace(threads=hardware.threads - 1)
            )
            return self._resources.enter_context(closing(background)), background.compile
        self._resources.enter_context(torch_threads(hardware.threads))
        agent = build.build_agent(config, spec, hardware)
        return agent, lambda: compile_update(agent, spec)

    def _can_record(self) -> bool:
        if self.config.eval.video and (reason := why_no_video(self.eval_env, self.config)):
            notify(f"There will be no videos: {reason}")
            return False
        return self.config.eval.video

    def _restore(self, loop: OnlineLoop, saved: checkpoint.Checkpoint) -> None:
        if saved.training is None:
            raise UserError(f"{loop.folder.checkpoint} holds only weights, which cannot be resumed")
        if saved.spec != self.spec:
            raise UserError(
                f"the run was trained on {saved.spec}, but the environment is {self.spec}"
            )
        loop.restore(saved.networks, saved.training)
        spent = self.progress.budget_spent(loop.env_steps)
        changed = differences(saved.config, self.config).keys() & {"steps", "minutes"}
        if spent and changed:
            raise UserError(
                f"budgets are totals, and the run has already used {loop.env_steps:,} steps and "
                f"{self.progress.earlier_seconds / 60:.1f} minutes; give a larger one"
            )
        advice = " Its budget is spent; raise --steps or --minutes to go on." if spent else ""
        notify(f"Resuming at {loop.env_steps:,} steps.{advice}")

    def _describe(self, folder: RunFolder) -> None:
        folder.update_record(
            status="running",
            error=None,
            versions=provenance.versions(),
            git_commit=provenance.git_commit(),
            device=str(self.hardware.device),
            threads=self.hardware.threads,
            precision=self.hardware.precision,
            renderer=choose_renderer(),
        )


@contextmanager
def _reporting_status(folder: RunFolder) -> Iterator[None]:
    try:
        yield
        folder.update_record(status="finished")
    except KeyboardInterrupt:
        folder.update_record(status="interrupted")
        notify(f"Stopped. Continue with: worldagent train --resume {folder.path}")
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
