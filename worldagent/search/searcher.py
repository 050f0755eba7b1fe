"""One generation: the distribution moves, and the hypernetwork follows its elites."""

from typing import Self

import torch
from torch import Tensor

from worldagent.config.resolve import largest_discount
from worldagent.config.schema import Config
from worldagent.learners.hypernetwork import HypernetworkLearner
from worldagent.models.networks import HeadNetworks
from worldagent.models.searched import SearchedHead
from worldagent.search.environment_scorer import EnvironmentScorer
from worldagent.search.evolution import Evolution
from worldagent.search.model_scorer import ModelScorer
from worldagent.seeds import derive_seed
from worldagent.trained import TrainedAgent
from worldagent.types import Env, LatentState

# Real generations are few and slow, so more is made of each.
EXAMINE_EVERY = {"model": 10, "environment": 1}
HYPERNETWORK_UPDATES = {"model": 1, "environment": 100}


class Searcher:
    """Starts from random weights. Of the source's actor it reads nothing."""

    scorer: ModelScorer | EnvironmentScorer

    def __init__(self, config: Config, source: TrainedAgent) -> None:
        self._config = config.search
        torch.manual_seed(derive_seed(config.seed, "hypernetwork"))
        self._generator = torch.Generator().manual_seed(derive_seed(config.seed, "search"))
        encoder = source.networks.encoder
        self.head = SearchedHead(encoder.latent_size, source.spec.action_size, config.search)
        self.networks = HeadNetworks(encoder, self.head)
        self.evolution = Evolution(
            self.head.policies.weight_count,
            config.search,
            self._generator,
            EXAMINE_EVERY[config.search.scorer],
        )

    @classmethod
    def in_model(cls, config: Config, source: TrainedAgent, starts: LatentState) -> Self:
        self = cls(config, source)
        self.scorer = ModelScorer(
            source.require_model(),
            self.head.policies,
            starts,
            config.search,
            largest_discount(config),
            self._generator,
            source.hardware.bf16,
        )
        self._adapt_to(starts.latent)
        return self

    @classmethod
    def in_environment(cls, config: Config, source: TrainedAgent, env: Env) -> Self:
        self = cls(config, source)
        self.scorer = EnvironmentScorer(env, self.networks, self.head.policies, config.seed)
        self._adapt_to(self.scorer.survey())
        return self

    def _adapt_to(self, latents: Tensor) -> None:
        self.head.policies.whiten_like(latents)
        self._learner = HypernetworkLearner(self.head, latents, self._generator)

    def advance(self) -> dict[str, float]:
        evolution = self.evolution
        elites = evolution.advance(self.scorer)
        self.head.mean.copy_(evolution.mean)
        self.head.best.copy_(evolution.best.weights)
        for _ in range(HYPERNETWORK_UPDATES[self._config.scorer]):
            loss = self._learner.update(elites)
        return {
            "loss/hypernetwork": loss.item(),
            "search/best_score": evolution.best.score,
            "search/std": evolution.std.mean().item(),
        }
