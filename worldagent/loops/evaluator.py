"""A run's evaluations: each is of the weights at its own step, whenever it is played."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import nn

from worldagent.config.schema import Config
from worldagent.loops.evaluate import Evaluation, evaluate
from worldagent.types import Env, Policy, StateDict


@dataclass
class Evaluator:
    """`policy` acts by `networks`, which are a copy of the agent's."""

    env: Env
    networks: nn.Module
    policy: Policy
    record_video: bool
    waiting: list[StateDict] = field(default_factory=list)  # oldest first

    def book(self, steps: int, counters: StateDict, weights: StateDict) -> None:
        copied = {name: each.clone() for name, each in weights.items()}
        self.waiting.append({"steps": steps, "counters": counters, "weights": copied})

    def play_oldest(self, config: Config, each_step: Callable[[], None]) -> Evaluation:
        self.networks.load_state_dict(self.waiting[0]["weights"])
        return evaluate(
            self.env,
            self.policy,
            config.eval.episodes,
            config.seed,
            record=self.record_video,
            each_step=each_step,
        )
