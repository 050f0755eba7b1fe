"""Says from a run's rows of metrics when it looks wrong, for the console and the report."""

from collections.abc import Iterable, Iterator
from typing import Any

from worldagent.config.resolve import (
    action_repeat,
    agent_steps_per_update,
    largest_discount,
    random_agent_steps,
)
from worldagent.config.schema import Config

SETTLING_UPDATES = 1000  # before which the networks may look like anything
LEAST_SPREAD = 0.05
MOST_STUCK = 0.4  # of the dimensions; a gripper or a throttle may rightly stay at a bound
MOST_OVERESTIMATE = 0.3  # of the largest value that the critics can give
PATIENCE = 100  # episodes


class Health:
    def __init__(self, config: Config, rows: Iterable[dict[str, Any] | None] = ()) -> None:
        self._config = config
        self._latest: dict[str, float] = {}
        self._episodes, self._returns_differ = 0, False
        for row in rows:
            self.see(row or {})

    def see(self, row: dict[str, Any]) -> None:
        if "train/return" in row:
            self._episodes += 1
            earned = row["train/return"]
            self._returns_differ |= earned != self._latest.get("train/return", earned)
        self._latest |= {name: each for name, each in row.items() if isinstance(each, int | float)}

    def findings(self, *, has_ended: bool) -> dict[str, str]:
        """A line for each fault, by its name."""
        if self._config.search.source:
            return {}
        faults = dict(self._faults(has_ended))
        return {name: f"{name.capitalize()}: {text}." for name, text in faults.items()}

    def _faults(self, has_ended: bool) -> Iterator[tuple[str, str]]:
        config, latest = self._config, self._latest
        if has_ended and latest.get("updates") == 0:
            first = (random_agent_steps(config) + agent_steps_per_update(config)) * action_repeat(
                config
            )
            yield "nothing learned", (
                f"the budget ended before the first update, at {first:,} env steps; raise --steps "
                "or --minutes, or lower explore.random_agent_steps"
            )  # fmt: skip
            return
        if cause := self._lack_of_reward(has_ended):
            yield "no reward seen", cause
            return  # All else would follow from that.
        if latest.get("updates", 0) < SETTLING_UPDATES:
            return
        if (spread := latest.get("agent/latent_spread", 1)) < LEAST_SPREAD:
            yield "collapsed latent", (
                f"all observations look alike to the agent (spread {spread:.2g}); check that "
                "encoder/input changes, then lower encoder.club_weight or training.learning_rate"
            )  # fmt: skip
            return
        value, earned = latest.get("eval/value", 0), latest.get("eval/value_earned", 0)
        largest = latest.get("agent/reward_scale", 0) / (1 - largest_discount(config))
        if value - max(earned, 0) > MOST_OVERESTIMATE * largest > 0:
            mend = "raise offline.cloning_weight" if config.data else "lower sac.discount"
            yield "diverging values", (
                f"the critics expect {value:.3g} where {earned:.3g} followed; {mend}, or lower "
                "training.learning_rate"
            )  # fmt: skip
        if (stuck := latest.get("eval/action_stuck", 0)) > MOST_STUCK:
            yield "saturated actions", (
                f"{stuck:.0%} of the dimensions stay at one bound; check that the bounds are wide "
                "enough, then raise sac.target_entropy or lower training.learning_rate"
            )  # fmt: skip

    def _lack_of_reward(self, has_ended: bool) -> str | None:
        config, latest = self._config, self._latest
        if config.data and latest.get("agent/reward_scale", 1) < 1e-19:
            return "every reward in the data is 0; imitate it with --config diffusion"
        is_evident = self._episodes >= (2 if has_ended else PATIENCE)
        if not is_evident or self._returns_differ or config.recorded or config.init:
            return None
        return (
            f"all {self._episodes:,} training episodes earned {latest['train/return']:g}; check "
            "the reward, then give --demonstrations, or raise explore.random_agent_steps"
        )
