"""Judges an imitation without a simulator: by its actions on episodes that it never saw."""

import io
from collections.abc import Callable
from pathlib import Path

import imageio.v3 as imageio
import numpy as np

from worldagent.agent.policies import act_on_arrays
from worldagent.data.replay import Replay
from worldagent.files import write_atomically
from worldagent.machine import torch_threads
from worldagent.nets.networks import Networks
from worldagent.training.evaluation import Evaluator, Verdict
from worldagent.types import Carry, Policy, StateDict

MAX_ROWS = 1000
BATCH = 250
MAX_PLOTTED = 16  # dimensions


class HeldOutJudge:
    """`policy` acts by `networks`. Any `evaluator`'s verdict is joined to this one."""

    suits_the_end = True

    def __init__(
        self,
        replay: Replay,
        is_held_out: np.ndarray,
        networks: Networks,
        policy: Policy,
        figure: Path,
        evaluator: Evaluator | None,
    ) -> None:
        self._replay, self._networks, self._policy = replay, networks, policy
        self._figure, self._evaluator = figure, evaluator
        has_action = replay.can_start(np.arange(replay.count), history=0)
        unseen, seen = (np.flatnonzero(has_action & each) for each in (is_held_out, ~is_held_out))
        self._rows = {"held_out/action_error": _spread(unseen), "train/action_error": _spread(seen)}
        self._plotted = unseen[replay.episode[unseen] == replay.episode[unseen[0]]][:MAX_ROWS]

    def judge(self, weights: StateDict, each_step: Callable[[], None], *, is_last: bool) -> Verdict:
        verdict = Verdict({}, "", [], {}, {})
        if self._evaluator:
            verdict = self._evaluator.judge(weights, each_step, is_last=is_last)
        self._networks.load_state_dict(weights)
        errors = {
            name: float(np.abs(np.subtract(*self._actions(rows))).mean())
            for name, rows in self._rows.items()
        }
        unseen, seen = errors.values()
        text = f"action error {unseen:.3f} on held-out episodes, {seen:.3f} on the others"
        return verdict._replace(
            values=verdict.values | errors,
            text=f"{verdict.text}\n{text}".strip(),
            images=verdict.images | {"held_out/actions": self._plot()},
            score=verdict.score if self._evaluator else -unseen,
        )

    def _actions(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Predicted and recorded, each [N, A]."""
        replay, predicted = self._replay, []
        with torch_threads(1):
            for some in np.array_split(rows, range(BATCH, len(rows), BATCH)):
                carry = Carry.start(some.tolist(), replay.spec.actions)
                seen = replay.observations(some)
                predicted.append(act_on_arrays(self._policy, seen, carry, [True] * len(some))[0])
        return np.concatenate(predicted), replay.column("action", replay.following[rows])

    def _plot(self) -> np.ndarray:
        """The first held-out episode, in the environment's own units."""
        from matplotlib.figure import Figure

        to_env = self._replay.spec.actions.to_env
        predicted, recorded = (
            np.array([np.ravel(to_env(action)) for action in actions]).T[:MAX_PLOTTED]
            for actions in self._actions(self._plotted)
        )
        figure = Figure(figsize=(8, 0.8 + 1.3 * len(recorded)), layout="constrained")
        axes = figure.subplots(len(recorded), sharex=True, squeeze=False)[:, 0]
        for index, axis in enumerate(axes):
            axis.plot(recorded[index], color="black", label="recorded")
            axis.plot(predicted[index], ".", color="tab:orange", label="predicted")
            axis.set_ylabel(f"action {index}")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
        axes[-1].set_xlabel("agent steps of a held-out episode")
        figure.savefig(png := io.BytesIO(), format="png")
        with write_atomically(self._figure) as file:
            file.write(png.getvalue())
        return np.asarray(imageio.imread(png.getvalue())[..., :3])


def _spread(rows: np.ndarray) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), MAX_ROWS)).astype(int)]
