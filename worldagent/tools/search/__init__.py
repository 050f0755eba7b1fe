"""Gradient-free search for a small policy on a trained run's latent."""

import copy
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import get_args

import torch

from worldagent.agent.policies import HeadPolicy
from worldagent.config.resolve import eval_env_count, largest_discount, task_name
from worldagent.config.schema import Config, SearchedPolicy
from worldagent.envs.environments import Environments
from worldagent.envs.make import QUICK_VIDEO, why_no_video
from worldagent.envs.opengl import choose_renderer
from worldagent.errors import UserError
from worldagent.machine import (
    MAX_MEMORY_SHARE,
    choose_hardware,
    keep_freed_memory,
    tightest_limit,
    torch_threads,
)
from worldagent.nets.heads import SearchedHead
from worldagent.nets.networks import HeadNetworks
from worldagent.runs import checkpoint
from worldagent.runs.checkpoint import Checkpoint
from worldagent.runs.folder import RunFolder
from worldagent.runs.status import record_start, reporting_status
from worldagent.seeds import derive_seed
from worldagent.tools.search.evolution import Evolution, HypernetworkLearner
from worldagent.tools.search.scorers import STARTS, EnvironmentScorer, ModelScorer, replay_starts
from worldagent.training.courses import Course
from worldagent.training.evaluation import Evaluator, Verdict, check_episodes
from worldagent.training.loop import Loop
from worldagent.training.progress import Progress, StopRequest
from worldagent.training.trained import TrainedAgent
from worldagent.types import LatentState, StateDict

INTERIM_EPISODES = 2
# Real generations are few and slow, so more is made of each.
EXAMINE_EVERY = {"model": 10, "environment": 1}
HYPERNETWORK_UPDATES = {"model": 1, "environment": 100}


def search(source: TrainedAgent, config: Config, started: float) -> Path:
    """The new folder is made only once the source is known to serve."""
    if config.logdir:
        RunFolder(config.logdir).require_unused()
        source.require_outside(config.logdir)
    if config.remembers:
        raise UserError(f"{source.run} acts by model.recall, and a searched policy has no memory")
    check_episodes(config.eval.episodes)
    _check_memory(config)
    starts = replay_starts(source, config.seed) if config.search.scorer == "model" else None
    hardware, stop = choose_hardware(config), StopRequest()
    keep_freed_memory()
    with ExitStack() as resources:
        resources.enter_context(stop.listening())
        resources.enter_context(torch_threads(hardware.threads))
        count = eval_env_count(config)
        envs = resources.enter_context(closing(source.make_environments(QUICK_VIDEO, count=count)))
        trials = starts or resources.enter_context(
            closing(source.make_environments(QUICK_VIDEO, held_out=False))
        )
        course = Search(config, source, trials, stop.check)
        record_video = config.eval.video and not why_no_video(envs, config)
        evaluator = SearchEvaluator(config, envs, course, record_video)
        claim = RunFolder.claimed(config.logdir, f"{task_name(config)}-search", config.seed)
        folder = resources.enter_context(claim)
        with reporting_status(folder, f"{folder.path} holds the policy so far."):
            folder.write_config(config)
            record_start(folder, hardware, choose_renderer())
            Loop(config, course, evaluator, folder, Progress(config, started), stop).run()
    return folder.path


class Search(Course):
    """Its steps are generations, which the logs call updates. It never reads the source's actor.

    `trials` are states to roll the model out from, or else environments to play in.
    """

    scorer: ModelScorer | EnvironmentScorer

    def __init__(
        self,
        config: Config,
        source: TrainedAgent,
        trials: LatentState | Environments,
        each_step: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__()
        self.config, self.spec = config, source.spec
        torch.manual_seed(derive_seed(config.seed, "hypernetwork"))
        generator = torch.Generator().manual_seed(derive_seed(config.seed, "search"))
        encoder = source.networks.encoder
        self.head = SearchedHead(encoder.latent_size, source.spec.actions.size, config)
        self.networks, policies = HeadNetworks(encoder, self.head), self.head.policies
        examine_every = EXAMINE_EVERY[config.search.scorer]
        self.evolution = Evolution(policies.weight_count, config.search, generator, examine_every)
        if isinstance(trials, Environments):
            self.scorer = EnvironmentScorer(trials, encoder, policies, config.seed, each_step)
            latents = self.scorer.survey()
        else:
            model, discount, bf16 = (
                source.require_model(),
                largest_discount(config),
                source.hardware.bf16,
            )
            self.scorer = ModelScorer(
                model, policies, trials, config.search, discount, generator, bf16
            )
            latents = trials.latent
        policies.whiten_like(latents)
        adversarial = config.search.adversarial_weight
        self._learner = HypernetworkLearner(self.head, latents, generator, adversarial)

    @property
    def steps(self) -> int:
        return self.evolution.generations

    def counters(self) -> StateDict:
        return {"env_steps": self.scorer.env_steps, "updates": self.steps}

    def advance(self) -> list[StateDict]:
        """The distribution moves, and the hypernetwork follows its elites."""
        evolution = self.evolution
        elites = evolution.advance(self.scorer)
        self.head.mean.copy_(evolution.mean)
        self.head.best.copy_(evolution.best.weights)
        for _ in range(HYPERNETWORK_UPDATES[self.config.search.scorer]):
            loss = self._learner.update(elites)
        self.metrics = {
            "loss/hypernetwork": float(loss),
            "search/best_score": float(evolution.best.score),
            "search/std": float(evolution.std.mean()),
        }
        return []

    def weights(self) -> StateDict:
        return self.networks.state_dict()

    def save(self, path: Path, loop_state: StateDict | None) -> None:
        checkpoint.save(
            path, Checkpoint(self.config, self.spec, self.scorer.env_steps, self.weights(), None)
        )


class SearchEvaluator(Evaluator):
    """The last evaluation plays all three policies, and earlier ones are brief. None steers."""

    def __init__(
        self, config: Config, envs: Environments, course: Search, record_video: bool
    ) -> None:
        networks = copy.deepcopy(course.networks)
        policy = HeadPolicy(networks, course.spec.actions)
        super().__init__(config, envs, networks, policy, record_video)
        self._head, self._scorer = networks.head, course.scorer

    def judge(self, weights: StateDict, each_step: Callable[[], None], *, is_last: bool) -> Verdict:
        self.networks.load_state_dict(weights)
        self.suits_the_end = is_last
        head, acting, episodes = self._head, self.config.search.policy, self.config.eval.episodes
        assert isinstance(head, SearchedHead)
        episodes = episodes if is_last else min(INTERIM_EPISODES, episodes)
        row: StateDict = {}
        lines = []
        for choice in get_args(SearchedPolicy) if is_last else [acting]:
            head.choice = choice
            result = self._play(episodes, each_step, record=self.record_video and choice == acting)
            row[f"real_return/{choice}"] = result.mean
            lines.append(f"{choice} policy: real return {result.mean:.1f}")
            if isinstance(self._scorer, ModelScorer):
                predicted = self._scorer.predicted_return(
                    head.members(), result.agent_steps / episodes
                )
                row[f"predicted_return/{choice}"] = predicted
                lines[-1] += f", predicted {predicted:.1f}"
            if choice == acting:
                row |= {"eval/return": result.mean, "eval/returns": result.returns}
                frames = result.frames
        return Verdict(row, "\n".join(lines), frames, {}, {}, self.envs.fps)


def _check_memory(config: Config) -> None:
    """A generation holds a few copies of each candidate's weights and of its rollouts' layers."""
    settings, (limit, whose) = config.search, tightest_limit()
    values = config.pinned.search_hidden_size * config.pinned.search_features
    if settings.scorer == "model":
        values += STARTS * (config.sac.hidden_size + config.pinned.bins)
    if (needed := 16 * values * (settings.population or 0)) > MAX_MEMORY_SHARE * limit:
        raise UserError(
            f"a generation would need {needed / 1e9:,.1f} GB, over {MAX_MEMORY_SHARE:.0%} of the "
            f"{limit / 1e9:.1f} GB {whose}; lower search.population"
        )
