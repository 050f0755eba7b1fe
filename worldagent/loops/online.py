"""Collect, update, evaluate and save, until the budget is spent."""

from dataclasses import dataclass, field
from typing import SupportsFloat

from worldagent.config.schema import Config
from worldagent.data.replay import Replay
from worldagent.data.sampler import Sampler
from worldagent.data.store import ReplayStore
from worldagent.errors import notify
from worldagent.loops.collector import Collector
from worldagent.loops.evaluate import evaluate
from worldagent.loops.progress import Progress
from worldagent.machine.stopping import Stopped, StopRequest
from worldagent.runs import checkpoint
from worldagent.runs.folder import RunFolder
from worldagent.runs.logger import Logger, LogPosition
from worldagent.types import Env, Learner, Policy, StateDict


@dataclass
class OnlineLoop:
    config: Config
    agent: Learner
    collector: Collector
    replay: Replay
    sampler: Sampler
    eval_env: Env
    eval_policy: Policy
    record_video: bool
    folder: RunFolder
    progress: Progress
    stop: StopRequest
    _evaluated_at: int = 0
    _saved_at: int | None = None
    _log_position: LogPosition = field(default_factory=LogPosition)
    _latest_metrics: dict[str, SupportsFloat] = field(default_factory=dict)
    _latest_returns: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._store = ReplayStore(self.folder.replay, self.replay)

    @property
    def env_steps(self) -> int:
        return self.collector.counts.env_steps

    def run(self) -> None:
        self._store.prune()
        self.folder.drop_after(self.env_steps)
        self._logger = Logger(self.folder, self._log_position)
        self.stop.deferring = True
        try:
            self._evaluate_if_due()  # A signal may have cut one short.
            while not (self.env_steps and self.progress.budget_spent(self.env_steps)):
                self.stop.check()
                self._advance()
            if self._evaluated_at != self.env_steps:
                self._evaluate()
            else:
                self._save()
        except Stopped:
            self._save()
            raise
        finally:
            self.progress.close()
            self._logger.close()

    def _advance(self) -> None:
        config, before = self.config, self.env_steps
        episode_return = self.collector.step()
        learning_steps = self.collector.counts.agent_steps - config.explore.random_agent_steps
        if learning_steps > 0 and learning_steps % config.training.update_every == 0:
            self._latest_metrics |= self.agent.update(self.sampler.sample(), self.env_steps)

        if episode_return is not None:
            self._latest_returns["return"] = episode_return
            errors = self.collector.counts.physics_errors
            self._log({"train/return": episode_return, "train/physics_errors": errors})
        if self._passed(config.log.every, before) and self._latest_metrics:
            self._log(self._metric_values())
        if any(before < chosen <= self.env_steps for chosen in config.checkpoint.keep_at):
            self.folder.weights.mkdir(exist_ok=True)
            checkpoint.save(self.folder.kept_weights(self.env_steps), self._checkpoint(None))
        if self._passed(config.checkpoint.every, before):
            self._save()
        self._evaluate_if_due()
        self.progress.show(self.env_steps, self._latest_returns)

    def _metric_values(self) -> dict[str, float]:
        return {name: float(value) for name, value in self._latest_metrics.items()}

    def _passed(self, every: int, before: int) -> bool:
        return self.env_steps // every > before // every

    def _evaluate_if_due(self) -> None:
        if self._passed(self.config.eval.every, self._evaluated_at):
            self._evaluate()

    def _evaluate(self) -> None:
        """Saves before, since an evaluation may fail, and after, so that none is logged twice."""
        config, env_steps = self.config, self.env_steps
        if self._saved_at != env_steps:
            self._save()
        result = evaluate(
            self.eval_env,
            self.eval_policy,
            config.eval.episodes,
            config.seed,
            record=self.record_video,
            each_step=self.stop.check,
        )
        if result.frames:
            self._logger.video(env_steps, result.frames, self.eval_env.metadata["render_fps"])
        self._logger.pictures(env_steps, *self.agent.inspect(result.observations))
        self._log({"eval/return": result.mean, "eval/returns": result.returns})
        self._evaluated_at, self._latest_returns["eval"] = env_steps, result.mean
        self._save()
        minutes = self.progress.seconds / 60
        notify(f"{env_steps:>11,} steps {minutes:6.1f} min   evaluation return {result.mean:.1f}")

    def _log(self, values: StateDict) -> None:
        seconds = round(self.progress.seconds, 3)
        counters = {"env_steps": self.env_steps, "updates": self.agent.updates, "seconds": seconds}
        self._logger.row(counters, values)

    def _checkpoint(self, training: StateDict | None) -> checkpoint.Checkpoint:
        networks = self.agent.weights()
        return checkpoint.Checkpoint(
            self.config, self.replay.spec, self.env_steps, networks, training
        )

    def _save(self) -> None:
        """In this order, the checkpoint on disk always has its replay."""
        self._store.save()
        training = {
            "agent": self.agent.training_state(),
            "collector": self.collector.state_dict(),
            "sampler": self.sampler.state_dict(),
            "replay_rows": self.replay.count,
            "log_position": tuple(self._logger.position(self.env_steps)),
            "metrics": self._metric_values(),
            "evaluated_at": self._evaluated_at,
            "seconds": self.progress.seconds,
        }
        checkpoint.save(self.folder.checkpoint, self._checkpoint(training))
        if self._saved_at is None:
            self.folder.update_record(has_checkpoint=True)
        self._saved_at = self.env_steps
        self._store.prune()

    def restore(self, networks: StateDict, training: StateDict) -> None:
        self._store.load(training["replay_rows"])
        self.collector.load_state_dict(training["collector"])
        self.sampler.load_state_dict(training["sampler"])
        self.agent.restore(networks, training["agent"])
        self._log_position = LogPosition(*training["log_position"])
        self._latest_metrics = training["metrics"]
        self._evaluated_at = training["evaluated_at"]
        self.progress.earlier_seconds = training["seconds"]
