"""Advance, log, evaluate and save, until the budget is spent."""

from abc import ABC, abstractmethod
from typing import NamedTuple, SupportsFloat

from worldagent.config.resolve import largest_discount, step_unit
from worldagent.config.schema import Config
from worldagent.data.recent import recent_windows
from worldagent.data.reward_size import reward_size
from worldagent.data.sampler import Sampler
from worldagent.data.store import ReplayStore
from worldagent.errors import notify
from worldagent.loops.evaluator import Evaluator
from worldagent.loops.progress import Progress
from worldagent.machine.stopping import Stopped, StopRequest
from worldagent.runs import checkpoint
from worldagent.runs.folder import RunFolder
from worldagent.runs.logger import Logger, LogPosition
from worldagent.types import Learner, StateDict

REWARD_SURVEY_EVERY = 50  # updates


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

    @property
    def _may_evaluate(self) -> bool:
        return True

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
            if self.evaluator and self._evaluated_at != self.steps:
                self._book(self.evaluator)
            if self.evaluator and self.evaluator.waiting:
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
        if self.agent.updates % REWARD_SURVEY_EVERY == 0:
            self.agent.expect_rewards(reward_size(self.replay, largest_discount(self.config)))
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
            self._book(self.evaluator)
        if self.evaluator and self.evaluator.waiting and self._may_evaluate:
            self._evaluate(self.evaluator)

    def _book(self, evaluator: Evaluator) -> None:
        evaluator.book(self.steps, self._counters(), self.agent.weights())
        self._evaluated_at = self.steps

    def _evaluate(self, evaluator: Evaluator) -> None:
        """Saves before, since an evaluation may fail, and after, so that none is logged twice."""
        if self._saved_at != self.steps:
            self._save()
        while evaluator.waiting:
            result = evaluator.play_oldest(self.config, self.stop.check)
            booked = evaluator.waiting.pop(0)
            steps = booked["steps"]
            if result.frames:
                self._logger.video(steps, result.frames, evaluator.env.metadata["render_fps"])
            self._logger.pictures(steps, *self.agent.inspect(result.observations))
            values = {"eval/return": result.mean, "eval/returns": result.returns}
            self._logger.row(steps, booked["counters"] | self._clock(), values)
            self._latest_returns["eval"] = result.mean
            self._save()
            when = f"{steps:>11,} {step_unit(self.config)} {self.progress.seconds / 60:6.1f} min"
            notify(f"{when}   evaluation return {result.mean:.1f}")

    def _log(self, values: StateDict) -> None:
        self._logger.row(self.steps, self._counters() | self._clock(), values)

    def _counters(self) -> StateDict:
        return {"env_steps": self.env_steps, "updates": self.agent.updates}

    def _clock(self) -> StateDict:
        return {"seconds": round(self.progress.seconds, 3)}

    def _checkpoint(self, training: StateDict | None) -> checkpoint.Checkpoint:
        config, recent = self.config, None
        if not config.why_no_model:
            recent = recent_windows(self.replay, self.agent.encode, offline=bool(config.data))
        return checkpoint.Checkpoint(
            config, self.replay.spec, self.env_steps, self.agent.weights(), training, recent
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
            "log_position": self._logger.position(self.steps)[:2],
            "metrics": self._metric_values(),
            "evaluated_at": self._evaluated_at,
            "waiting_evaluations": self.evaluator.waiting if self.evaluator else [],
            "seconds": self.progress.seconds,
        }

    def restore(self, networks: StateDict, training: StateDict) -> None:
        self._store.load(training["replay_rows"])
        self.sampler.load_state_dict(training["sampler"])
        self.agent.restore(networks, training["agent"])
        metrics_bytes, next_steps = training["log_position"]
        self._log_position = LogPosition(metrics_bytes, next_steps, training["seconds"])
        self._latest_metrics = training["metrics"]
        self._evaluated_at = training["evaluated_at"]
        if self.evaluator:
            self.evaluator.waiting = training.get("waiting_evaluations", [])
        self.progress.earlier_seconds = training["seconds"]
