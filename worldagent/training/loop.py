"""The one loop: advance, log, evaluate and save to the budget's end. It knows no algorithm."""

import math
import textwrap
from collections.abc import Callable
from typing import Any

from worldagent.config.resolve import eval_every, step_unit
from worldagent.config.schema import Config
from worldagent.errors import notify
from worldagent.runs import checkpoint
from worldagent.runs.checkpoint import Checkpoint
from worldagent.runs.folder import RunFolder
from worldagent.runs.health import Health
from worldagent.runs.logger import Logger, LogPosition
from worldagent.training.courses import Course
from worldagent.training.evaluation import Judge
from worldagent.training.progress import Progress, Stopped, StopRequest
from worldagent.types import StateDict

# It gets each row of metrics, and ends the run by returning False.
Callback = Callable[[dict[str, Any]], Any]

# So that a first video comes before the compiler. Compiled code rounds differently, so the switch
# comes at a fixed update, and one seed gives one run whatever is cached.
EAGER_UPDATES = 2400


class Loop:
    def __init__(
        self,
        config: Config,
        course: Course,
        evaluator: Judge | None,
        folder: RunFolder,
        progress: Progress,
        stop: StopRequest,
        callback: Callback | None = None,
    ) -> None:
        self._callback, self._is_called_off = callback, False
        self.config, self.course, self.evaluator = config, course, evaluator
        self.folder, self.progress, self.stop = folder, progress, stop
        self._waiting: list[StateDict] = []  # evaluations, each with the weights of its own step
        self._evaluated_at = 0
        self._saved_at: int | None = None
        self._log_position = LogPosition()
        self._latest_returns: dict[str, float] = {}
        self._best_score = -math.inf
        self._is_resumed = False
        self._new_changes: tuple[str, ...] = ()
        self._warned: set[str] = set()

    def run(self, compile_update: Callable[[], None] | None = None) -> None:
        course = self.course
        self.folder.drop_after(course.steps)
        self._logger = Logger(self.folder, self._log_position)
        self._health = Health(self.config, self.folder.read_metrics())
        self.stop.deferring = True
        try:
            self._begin()
            self._evaluate_if_due()  # A signal may have cut one short.
            while not self._is_spent:
                self.stop.check()
                if compile_update and course.counters()["updates"] >= EAGER_UPDATES:
                    self._save_and_call(compile_update)
                    compile_update = None
                before = course.steps
                for row in course.advance():
                    self._log(row)
                    self._latest_returns["return"] = row["train/return"]
                self._do_what_is_due(before)
            self._finish()
        except Stopped:
            if self.stop.deferring:
                self._save()
            raise
        finally:
            self.progress.close()
            self._logger.close()

    def _begin(self) -> None:
        config = self.config
        if self.evaluator and config.init and not (self._is_resumed or config.search.source):
            self._book_evaluation()
        if changes := list(self._new_changes):
            self._log({"run/changes": len(config.pinned.changes), "run/changed": changes})
            self._logger.text(self.course.steps, "run/changed", "; ".join(changes))
            self._save()

    def _save_and_call(self, slow: Callable[[], None]) -> None:
        """With all saved, a signal need not wait for it."""
        self._save()
        self.stop.deferring = False
        self.stop.check()
        slow()
        self.stop.deferring = True

    def _do_what_is_due(self, before: int) -> None:
        config, course = self.config, self.course
        if self._passed(config.log.every, before) and course.metrics:
            self._log(course.metrics)
        if any(before < chosen <= course.steps for chosen in config.checkpoint.keep_at):
            self.folder.weights.mkdir(exist_ok=True)
            course.save(self.folder.kept_weights(course.steps), None)
        if self._passed(config.checkpoint.every, before):
            self._save()
        self._evaluate_if_due()
        self.progress.show(course.steps, self._latest_returns)

    def _finish(self) -> None:
        evaluator = self.evaluator
        if evaluator and not (self._evaluated_at == self.course.steps and evaluator.suits_the_end):
            self._book_evaluation()
        if evaluator and self._waiting:
            self._evaluate(evaluator)
        else:
            self._save()
        self._warn(has_ended=True)

    def _warn(self, *, has_ended: bool) -> None:
        for fault, line in self._health.findings(has_ended=has_ended).items():
            if fault not in self._warned:
                self._warned.add(fault)
                notify(line)

    def _evaluate_if_due(self) -> None:
        if self.evaluator and self._passed(eval_every(self.config), self._evaluated_at):
            self._book_evaluation()
        if self.evaluator and self._waiting and self.course.make_way():
            self._evaluate(self.evaluator)

    def _book_evaluation(self) -> None:
        course = self.course
        weights = {name: each.clone() for name, each in course.weights().items()}
        self._waiting.append(
            {"steps": course.steps, "counters": course.counters(), "weights": weights}
        )
        self._evaluated_at = course.steps

    def _evaluate(self, evaluator: Judge) -> None:
        """Saves before, since an evaluation may fail, and after, so that none is logged twice."""
        if self._saved_at != self.course.steps:
            self._save()
        while self._waiting:
            verdict = evaluator.judge(
                self._waiting[0]["weights"], self.stop.check, is_last=self._is_spent
            )
            booked = self._waiting.pop(0)
            steps = booked["steps"]
            if verdict.frames:
                self._logger.video(steps, verdict.frames, verdict.fps)
            self._logger.pictures(steps, verdict.images, verdict.histograms)
            self._row(steps, booked["counters"], verdict.values)
            if "eval/return" in verdict.values:
                self._latest_returns["eval"] = verdict.values["eval/return"]
            if verdict.score is not None and verdict.score > self._best_score:
                self._keep_as_best(booked, verdict.score)
            self._save()
            when = f"{steps:>11,} {step_unit(self.config)} {self.progress.seconds / 60:6.1f} min"
            notify(textwrap.indent(verdict.text, f"{when}   "))
            self._warn(has_ended=False)

    def _keep_as_best(self, booked: StateDict, score: float) -> None:
        env_steps, self._best_score = booked["counters"]["env_steps"], score
        best = Checkpoint(self.config, self.course.spec, env_steps, booked["weights"], None)
        checkpoint.save(self.folder.best, best)

    @property
    def _is_spent(self) -> bool:
        steps = self.course.steps
        return self._is_called_off or (bool(steps) and self.progress.budget_spent(steps))

    def _passed(self, every: int, before: int) -> bool:
        return self.course.steps // every > before // every

    def _log(self, values: StateDict) -> None:
        self._row(self.course.steps, self.course.counters(), values)

    def _row(self, steps: int, counters: StateDict, values: StateDict) -> None:
        counters = counters | {"seconds": round(self.progress.seconds, 3)}
        self._logger.row(steps, counters, values)
        self._health.see(counters | values)
        if self._callback and (answer := self._callback(counters | values)) is not None:
            self._is_called_off |= not answer

    def _save(self) -> None:
        state = {
            "log_position": self._logger.position(self.course.steps)[:2],
            "metrics": self.course.metrics,
            "evaluated_at": self._evaluated_at,
            "waiting_evaluations": self._waiting,
            "seconds": self.progress.seconds,
            "best_score": self._best_score,
        }
        self.course.save(self.folder.checkpoint, state)
        if self._saved_at is None:
            self.folder.update_record(has_checkpoint=True)
        self._saved_at = self.course.steps

    def restore(self, state: StateDict, former: Config) -> None:
        self._is_resumed, self._best_score = True, state.get("best_score", -math.inf)
        self._new_changes = self.config.pinned.changes[len(former.pinned.changes) :]
        metrics_bytes, next_steps = state["log_position"]
        self._log_position = LogPosition(metrics_bytes, next_steps, state["seconds"])
        self.course.metrics = state["metrics"]
        self._evaluated_at = state["evaluated_at"]
        self._waiting = state["waiting_evaluations"]
        self.progress.earlier_seconds = state["seconds"]
