"""Advance, log, evaluate and save, until the budget is spent."""

from abc import ABC, abstractmethod
from typing import NamedTuple, SupportsFloat

from worldagent.config.resolve import step_unit
from worldagent.config.schema import Config
from worldagent.data.sampler import Sampler
from worldagent.data.store import ReplayStore
from worldagent.errors import notify
from worldagent.loops.evaluate import evaluate
from worldagent.loops.progress import Progress
from worldagent.machine.stopping import Stopped, StopRequest
from worldagent.runs import checkpoint
from worldagent.runs.folder import RunFolder
from worldagent.runs.logger import Logger, LogPosition
from worldagent.types import Env, Learner, Policy, StateDict


class Evaluator(NamedTuple):
    env: Env
    policy: Policy
    record_video: bool


class Parts(NamedTuple):
    config: Config
    agent: Learner
    sampler: Sampler
    evaluator: Evaluator | None
    folder: RunFolder
    progress: Progress
    stop: StopRequest


class Loop(ABC):
    def __init__(self, parts: Parts) -> None:
        self.config = parts.config
        self.agent = parts.agent
        self.sampler = parts.sampler
        self.evaluator = parts.evaluator
        self.folder = parts.folder
        self.progress = parts.progress
        self.stop = parts.stop
        self.replay = parts.sampler.replay
        self._store = ReplayStore(self.folder.replay, self.replay)
        self._evaluated_at = 0
        self._saved_at: int | None = None
        self._log_position = LogPosition()
        self._latest_metrics: dict[str, SupportsFloat] = {}
        self._latest_returns: dict[str, float] = {}

    @property
    @abstractmethod
    def steps(self) -> int:
        """What the budget, the intervals and the schedules count."""

    @property
    @abstractmethod
    def env_steps(self) -> int: ...

    @abstractmethod
    def _advance(self) -> None: ...

    def run(self) -> None:
        self._store.prune()
        self.folder.drop_after(self.steps)
        self._logger = Logger(self.folder, self._log_position)
        self.stop.deferring = True
        try:
            self._evaluate_if_due()  # A signal may have cut one short.
            while not (self.steps and self.progress.budget_spent(self.steps)):
                self.stop.check()
                before = self.steps
                self._advance()
                self._do_what_is_due(before)
            if self._evaluated_at != self.steps and self.evaluator:
                self._evaluate(self.evaluator)
            else:
                self._save()
        except Stopped:
            self._save()
            raise
        finally:
            self.progress.close()
            self._logger.close()

    def _update(self) -> None:
        self._latest_metrics |= self.agent.update(self.sampler.sample(), self.steps)

    def _do_what_is_due(self, before: int) -> None:
        config = self.config
        if self._passed(config.log.every, before) and self._latest_metrics:
            self._log(self._metric_values())
        if any(before < chosen <= self.steps for chosen in config.checkpoint.keep_at):
            self.folder.weights.mkdir(exist_ok=True)
            checkpoint.save(self.folder.kept_weights(self.steps), self._checkpoint(None))
        if self._passed(config.checkpoint.every, before):
            self._save()
        self._evaluate_if_due()
        self.progress.show(self.steps, self._latest_returns)

    def _metric_values(self) -> dict[str, float]:
        return {name: float(value) for name, value in self._latest_metrics.items()}

    def _passed(self, every: int, before: int) -> bool:
        return self.steps // every > before // every

    def _evaluate_if_due(self) -> None:
        if self.evaluator and self._passed(self.config.eval.every, self._evaluated_at):
            self._evaluate(self.evaluator)

    def _evaluate(self, evaluator: Evaluator) -> None:
        """Saves before, since an evaluation may fail, and after, so that none is logged twice."""
        config, steps = self.config, self.steps
        if self._saved_at != steps:
            self._save()
        result = evaluate(
            evaluator.env,
            evaluator.policy,
            config.eval.episodes,
            config.seed,
            record=evaluator.record_video,
            each_step=self.stop.check,
        )
        if result.frames:
            self._logger.video(steps, result.frames, evaluator.env.metadata["render_fps"])
        self._logger.pictures(steps, *self.agent.inspect(result.observations))
        self._log({"eval/return": result.mean, "eval/returns": result.returns})
        self._evaluated_at, self._latest_returns["eval"] = steps, result.mean
        self._save()
        when = f"{steps:>11,} {step_unit(config)} {self.progress.seconds / 60:6.1f} min"
        notify(f"{when}   evaluation return {result.mean:.1f}")

    def _log(self, values: StateDict) -> None:
        seconds = round(self.progress.seconds, 3)
        counters = {"env_steps": self.env_steps, "updates": self.agent.updates, "seconds": seconds}
        self._logger.row(self.steps, counters, values)

    def _checkpoint(self, training: StateDict | None) -> checkpoint.Checkpoint:
        networks = self.agent.weights()
        return checkpoint.Checkpoint(
            self.config, self.replay.spec, self.env_steps, networks, training
        )

    def _save(self) -> None:
        """In this order, the checkpoint on disk always has its replay."""
        self._store.save()
        checkpoint.save(self.folder.checkpoint, self._checkpoint(self._training_state()))
        if self._saved_at is None:
            self.folder.update_record(has_checkpoint=True)
        self._saved_at = self.steps
        self._store.prune()

    def _training_state(self) -> StateDict:
        return {
            "agent": self.agent.training_state(),
            "sampler": self.sampler.state_dict(),
            "replay_rows": self.replay.count,
            "log_position": tuple(self._logger.position(self.steps)),
            "metrics": self._metric_values(),
            "evaluated_at": self._evaluated_at,
            "seconds": self.progress.seconds,
        }

    def restore(self, networks: StateDict, training: StateDict) -> None:
        self._store.load(training["replay_rows"])
        self.sampler.load_state_dict(training["sampler"])
        self.agent.restore(networks, training["agent"])
        self._log_position = LogPosition(*training["log_position"])
        self._latest_metrics = training["metrics"]
        self._evaluated_at = training["evaluated_at"]
        self.progress.earlier_seconds = training["seconds"]
