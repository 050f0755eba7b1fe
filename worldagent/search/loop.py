"""Search, log and evaluate, until the budget is spent."""

from dataclasses import dataclass
from typing import get_args

from worldagent.config.schema import Config, SearchedPolicy
from worldagent.envs.make import why_no_video
from worldagent.errors import notify
from worldagent.loops.evaluate import evaluate
from worldagent.loops.progress import Progress
from worldagent.policies.head import HeadPolicy
from worldagent.runs import checkpoint
from worldagent.runs.folder import RunFolder
from worldagent.runs.logger import Logger, LogPosition
from worldagent.search.model_scorer import ModelScorer
from worldagent.search.searcher import Searcher
from worldagent.types import Env, EnvSpec, StateDict

INTERIM_EPISODES = 2


@dataclass
class SearchLoop:
    """Its steps are generations, which the logs call updates. Evaluations steer nothing."""

    config: Config
    spec: EnvSpec
    searcher: Searcher
    env: Env
    folder: RunFolder
    progress: Progress

    @property
    def generations(self) -> int:
        return self.searcher.evolution.generations

    def run(self) -> None:
        config = self.config
        self._record_video = config.eval.video and not why_no_video(self.env, config)
        self._logger = Logger(self.folder, LogPosition())
        try:
            while True:
                metrics = self.searcher.advance()
                if self.generations % config.log.every == 0:
                    self._log(metrics)
                if self.progress.budget_spent(self.generations):
                    break
                if self.generations % config.eval.every == 0:
                    self._evaluate(
                        [config.search.policy], min(INTERIM_EPISODES, config.eval.episodes)
                    )
                self.progress.show(self.generations, {})
            self._evaluate(list(get_args(SearchedPolicy)), config.eval.episodes)
        except KeyboardInterrupt:
            self._save()
            raise
        finally:
            self.progress.close()
            self._logger.close()

    def _evaluate(self, choices: list[SearchedPolicy], episodes: int) -> None:
        self._save()
        config, head, scorer = self.config, self.searcher.head, self.searcher.scorer
        row: StateDict = {}
        for choice in choices:
            head.choice, acts = choice, choice == config.search.policy
            policy = HeadPolicy(self.searcher.networks)
            record = acts and self._record_video
            result = evaluate(self.env, policy, episodes, config.seed, record=record)
            row[f"real_return/{choice}"] = result.mean
            said = f"{choice} policy: real return {result.mean:.1f}"
            if isinstance(scorer, ModelScorer):
                predicted = scorer.predicted_return(head.members(), result.agent_steps / episodes)
                row[f"predicted_return/{choice}"] = predicted
                said += f", predicted {predicted:.1f}"
            if acts:
                row |= {"eval/return": result.mean, "eval/returns": result.returns}
            if result.frames:
                self._logger.video(self.generations, result.frames, self.env.metadata["render_fps"])
            notify(
                f"{self.generations:>7,} generations {self.progress.seconds / 60:5.1f} min   {said}"
            )
        self._log(row)

    def _log(self, values: StateDict) -> None:
        counters = {
            "env_steps": self.searcher.scorer.env_steps,
            "updates": self.generations,
            "seconds": round(self.progress.seconds, 3),
        }
        self._logger.row(self.generations, counters, values)

    def _save(self) -> None:
        weights = self.searcher.networks.as_module().state_dict()
        env_steps = self.searcher.scorer.env_steps
        saved = checkpoint.Checkpoint(self.config, self.spec, env_steps, weights, None)
        checkpoint.save(self.folder.checkpoint, saved)
