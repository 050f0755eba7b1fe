"""What evaluation episodes show of the networks: values, saturated actions and dead units."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from worldagent.envs.environments import Outcome, stack_observations
from worldagent.nets.networks import ModelNetworks, Networks
from worldagent.types import Observation

MAX_EPISODES = 10
MAX_SAMPLES = 500
SATURATED = 0.95
STUCK = 0.9  # of a dimension's time, at one bound


class Vitals:
    """Watches an evaluation's first episodes, and keeps observations spread evenly over them."""

    def __init__(self) -> None:
        self._steps: defaultdict[int, list[tuple[np.ndarray, Outcome]]] = defaultdict(list)
        self._samples: list[tuple[int, int, Observation]] = []  # with their episode and time
        self._stride = 1

    def watch(self, episode: int, seen: Observation, action: np.ndarray, outcome: Outcome) -> None:
        if episode >= MAX_EPISODES:
            return
        time = len(self._steps[episode])
        self._steps[episode].append((action, outcome))
        if time % self._stride == 0 and not outcome.over:
            self._samples.append((episode, time, seen))
        if len(self._samples) > MAX_SAMPLES:
            self._stride *= 2
            self._samples = [each for each in self._samples if each[1] % self._stride == 0]

    @torch.no_grad()
    def measure(
        self, networks: Networks, discount: float, *, can_saturate: bool
    ) -> dict[str, float]:
        values: dict[str, float] = {}
        with _counting_dead_units(networks, values):
            latent = networks.encoder.encode(
                stack_observations([each[2] for each in self._samples])
            )
            # The samples lack the history that remembering critics would need.
            if isinstance(networks, ModelNetworks) and not networks.transition.recall:
                valued = networks.critics(latent, networks.actor(latent).mode()).mean()
                followed = [self._followed(*each[:2], discount) for each in self._samples]
                values["eval/value"] = networks.reward_scale.undo(valued).item()
                values["eval/value_earned"] = float(np.mean(followed))
        if can_saturate:
            actions = np.stack(
                [action for steps in self._steps.values() for action, _ in steps[1:]]
            )
            high, low = (actions > SATURATED).mean(0), (actions < -SATURATED).mean(0)
            values["eval/action_saturation"] = float((high + low).mean())
            values["eval/action_stuck"] = float((np.maximum(high, low) > STUCK).mean())
        return values

    def _followed(self, episode: int, time: int, discount: float) -> float:
        """A value looks past a time limit, so there the rewards are taken to go on as they were."""
        later = [outcome for _, outcome in self._steps[episode][time + 1 :]]
        total = np.array([each.reward for each in later]) @ discount ** np.arange(len(later))
        return float(total if later[-1].terminal else total / (1 - discount ** len(later)))


@contextmanager
def _counting_dead_units(networks: Networks, values: dict[str, float]) -> Iterator[None]:
    """For each network that runs meanwhile, the share of its hidden units that never fire."""
    dead: defaultdict[str, list[Tensor]] = defaultdict(list)

    def note(part: str, _: nn.Module, __: object, output: Tensor) -> None:
        dead[part].append(output.transpose(0, 1).flatten(1).amax(1) <= 0)

    with ExitStack() as hooks:
        for name, module in networks.named_modules():
            if isinstance(module, nn.ReLU):
                hook = partial(note, name.partition(".")[0])
                hooks.enter_context(module.register_forward_hook(hook))
        yield
    values |= {f"dead_units/{p}": torch.cat(each).float().mean().item() for p, each in dead.items()}
