"""The one loop: advance, log, evaluate and save to the budget's end. It knows no algorithm."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from worldagent.config.resolve import (
    agent_steps_per_update,
    eval_every,
    largest_discount,
    random_agent_steps,
    step_unit,
)
from worldagent.config.schema import Config
from worldagent.data.replay import Sampler
from worldagent.data.store import ReplayStore
from worldagent.data.surveys import recent_windows, reward_size
from worldagent.errors import notify
from worldagent.runs import checkpoint
from worldagent.runs.checkpoint import Checkpoint
from worldagent.runs.folder import RunFolder
from worldagent.runs.logger import Logger, LogPosition
from worldagent.training.evaluation import Evaluator
from worldagent.training.progress import Progress, Stopped, StopRequest
from worldagent.training.rollout import Collector, info_means, logged_info
from worldagent.types import Learner, StateDict

# It gets each row of metrics, and ends the run by returning False.
Callback = Callable[[dict[str, Any]], Any]

REWARD_SURVEY_EVERY = 50  # updates
# So that a first video comes before the compiler. Compiled code rounds differently, so the switch
# comes at a fixed update, and one seed gives one run whatever is cached.
EAGER_UPDATES = 2400


class Course(ABC):
    """What the loop advances: offline training, online training or a search."""

    def __init__(self) -> None:
        self.metrics: dict[str, float] = {}  # the latest

    @property
    @abstractmethod
    def steps(self) -> int:
        """What the budget, the intervals and the schedules count."""

    @abstractmethod
    def counters(self) -> StateDict:
        """`env_steps` and `updates`."""

    @abstractmethod
    def advance(self) -> list[StateDict]:
        """Gives a row to log for each training episode that ends."""

    def make_way(self) -> bool:
        """For an evaluation that waits. Gives whether it may be played now."""
        return True

    @abstractmethod
    def weights(self) -> StateDict: ...

    @abstractmethod
    def save(self, path: Path, loop_state: StateDict | None) -> None:
        """Write a checkpoint: with `loop_state` one to resume from, and else the weights alone."""


class Offline(Course):
    """Learning from a replay that is already full."""

    def __init__(self, config: Config, agent: Learner, sampler: Sampler, folder: RunFolder) -> None:
        super().__init__()
        self.config, self.agent, self.sampler, self.replay = config, agent, sampler, sampler.replay
        self.store = ReplayStore(folder.replay, self.replay)

    @property
    def steps(self) -> int:
        return self.agent.updates

    def counters(self) -> StateDict:
        return {"env_steps": 0, "updates": self.agent.updates}

    def advance(self) -> list[StateDict]:
        self.learn()
        return []

    def learn(self) -> None:
        agent, replay = self.agent, self.replay
        if agent.updates % REWARD_SURVEY_EVERY == 0:
            agent.expect_rewards(
                replay.spec.reward_bound or reward_size(replay, largest_discount(self.config))
            )
        self.metrics |= agent.update(self.sampler.sample(), self.steps)

    def weights(self) -> StateDict:
        return self.agent.weights()

    def save(self, path: Path, loop_state: StateDict | None) -> None:
        """In this order, the checkpoint on disk always has its replay."""
        config, recent, training = self.config, None, None
        if not config.why_no_model:
            recent = recent_windows(
                self.replay, self.agent.encode, offline=not self.counters()["env_steps"]
            )
        if loop_state:
            self.store.save()
            training = loop_state | self.training_state()
        env_steps = self.counters()["env_steps"]
        checkpoint.save(
            path, Checkpoint(config, self.replay.spec, env_steps, self.weights(), training, recent)
        )
        if loop_state:
            self.store.prune()

    def training_state(self) -> StateDict:
        return {
            "agent": self.agent.training_state(),
            "sampler": {"random": self.sampler.random.bit_generator.state},
            "replay_rows": self.replay.count,
        }

    def restore(self, weights: StateDict, training: StateDict) -> None:
        self.store.load(training["replay_rows"])
        self.sampler.random.bit_generator.state = training["sampler"]["random"]
        self.agent.restore(weights, training["agent"])


class Online(Offline):
    """Learning from experience as it is collected."""

    def __init__(
        self,
        config: Config,
        agent: Learner,
        sampler: Sampler,
        folder: RunFolder,
        collector: Collector,
    ) -> None:
        super().__init__(config, agent, sampler, folder)
        self.collector = collector
        self._update_every = agent_steps_per_update(config)
        self._random_agent_steps = random_agent_steps(config)

    @property
    def steps(self) -> int:
        return self.collector.counts.env_steps

    def counters(self) -> StateDict:
        return {"env_steps": self.steps, "updates": self.agent.updates}

    def make_way(self) -> bool:
        return self.collector.make_way()

    def advance(self) -> list[StateDict]:
        ended, counts = self.collector.step(), self.collector.counts
        learning_steps = counts.agent_steps - self._random_agent_steps
        while self.agent.updates < learning_steps // self._update_every:
            self.learn()
        return [
            {"train/return": each.earned, "train/physics_errors": counts.physics_errors}
            | logged_info("train", info_means([each]))
            for each in ended
        ]

    def training_state(self) -> StateDict:
        own = {"collector": self.collector.state_dict(), "env_random": torch.get_rng_state()}
        return super().training_state() | own

    def restore(self, weights: StateDict, training: StateDict) -> None:
        self.collector.load_state_dict(training["collector"])
        super().restore(weights, training)
        # Last, since an environment that acts again may draw from torch's generator.
        torch.set_rng_state(training["env_random"])


class Loop:
    def __init__(
        self,
        config: Config,
        course: Course,
        evaluator: Evaluator | None,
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

    def run(self, compile_update: Callable[[], None] | None = None) -> None:
        course = self.course
        self.folder.drop_after(course.steps)
        self._logger = Logger(self.folder, self._log_position)
        self.stop.deferring = True
        try:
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

    def _evaluate(self, evaluator: Evaluator) -> None:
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
                self._logger.video(steps, verdict.frames, evaluator.envs.fps)
            self._logger.pictures(steps, verdict.images, verdict.histograms)
            self._row(steps, booked["counters"], verdict.values)
            self._latest_returns["eval"] = verdict.values["eval/return"]
            self._save()
            when = f"{steps:>11,} {step_unit(self.config)} {self.progress.seconds / 60:6.1f} min"
            notify(textwrap.indent(verdict.text, f"{when}   "))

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
        if self._callback and (answer := self._callback(counters | values)) is not None:
            self._is_called_off |= not answer

    def _save(self) -> None:
        state = {
            "log_position": self._logger.position(self.course.steps)[:2],
            "metrics": self.course.metrics,
            "evaluated_at": self._evaluated_at,
            "waiting_evaluations": self._waiting,
            "seconds": self.progress.seconds,
        }
        self.course.save(self.folder.checkpoint, state)
        if self._saved_at is None:
            self.folder.update_record(has_checkpoint=True)
        self._saved_at = self.course.steps

    def restore(self, state: StateDict) -> None:
        metrics_bytes, next_steps = state["log_position"]
        self._log_position = LogPosition(metrics_bytes, next_steps, state["seconds"])
        self.course.metrics = state["metrics"]
        self._evaluated_at = state["evaluated_at"]
        self._waiting = state["waiting_evaluations"]
        self.progress.earlier_seconds = state["seconds"]
