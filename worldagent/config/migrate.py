"""From every format that earlier releases stored to the present one.

Format 1 had one environment, one observation array and more settings. Files are converted as they
are read, and only a resume writes a run's config and checkpoint again.
"""

import math
import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np

from worldagent.errors import UserError

VERSION = 2

Values = dict[str, Any]

# What a whole config that lacks these settings was made with.
_FORMER = {
    "envs": 1,
    "protocol": "published",
    "pixels.zoom": 1.0,
    "pixels.shift_chance": 1.0,
    "encoder.network": "plain",
    "encoder.whole_frame": False,
    "model.full_horizon_share": 0.0,
    "replay.recency": 0.0,
    "training.critic_updates": 1,
    "training.optimiser": "adam",
}
_PINNED = {
    "encoder.whole_frame": "pinned.whole_frame",
    "sac.bins": "pinned.bins",
    "model.coarse_size": "pinned.coarse_size",
    "offline.heads": "pinned.ensemble_heads",
    "offline.next_action_weight": "pinned.next_action_weight",
    "imitation.hidden_size": "pinned.head_size",
    "imitation.components": "pinned.head_components",
    "diffusion.sampling_steps": "pinned.head_denoising_steps",
    "planner.actor_samples": "pinned.planner_actor_samples",
    "planner.elites": "pinned.planner_elites",
    "planner.rounds": "pinned.planner_rounds",
    "planner.initial_std": "pinned.planner_initial_std",
    "search.features": "pinned.search_features",
    "search.hidden_size": "pinned.search_hidden_size",
}
# With the value that every run now has. No policy's actions depend on them.
_REMOVED: Values = {
    "encoder.club_form": "observation",
    "encoder.club_budget": None,
    "encoder.reconstruction_weight": 0.0,
    "model.reward_weight": 5.0,
    "model.full_horizon_share": 0.75,
    "sac.actor_every": 1,
    "sac.initial_temperature": 0.01,
    "imagination.trace_decay": 0.95,
    "search.elite_share": 0.25,
    "search.memory": 2,
    "search.best_share": 0.01,
    "search.starts": 4,
}
# Patterns for the start of a weight's name, and what replaces them. PART is the observation's.
_RENAMED = {
    r"^(learning\.)?encoder\.": r"\1encoder.parts.PART.",
    r"^sac\.log_temperature": "log_temperature.0",
    r"^objective\.magnitude": "return_magnitude",
    r"^objective\.": "",
}
# The targets start again from the weights that act, which they now are.
_REMOVED_WEIGHTS = (
    "latent_losses.club.", "latent_losses.reconstruction.", "target_encoder.",
    "sac.target_critics.",
)  # fmt: skip
_SQUARE_DECAY = 0.999  # of format 1's Adam


def is_current(kind: str, version: object, where: object) -> bool:
    if str(version) not in ("1", str(VERSION)):
        raise UserError(
            f"{where} has {kind} format {version}, and this worldagent reads formats up to "
            f"{VERSION}; upgrade worldagent"
        )
    return str(version) == str(VERSION)


def refuse_if_removed(name: str, origin: str) -> None:
    if name in _PINNED or name in _REMOVED:
        raise UserError(f"{origin}: {name} is no longer a setting; CHANGELOG.md says what to do")


def config(stored: Values) -> Values:
    """By dotted names. A value is text if it comes from a file."""
    values = dict(stored)
    if "runtime.compile" in values and "seed" in values:  # a run's own, not a file of overrides
        values = _FORMER | values
        values["eval.seed"] = values["seed"]
        values["sac.batch_size"] = values.get("training.batch_size")
        values["pinned.one_part"] = not values.get("domain")
        if values.get("imitation.head", "none") != "none":
            values["imitation.held_out"] = 0.0
        if values.get("imitation.head") == "diffusion":
            values["pinned.head_anchored"] = False
        on_states = values.get("observation") == "state"
        if on_states or _needs_no_padding(values):
            values["encoder.whole_frame"] = True
        if values.get("data") and not (
            on_states or values.get("env") or values.get("pixels.camera") is not None
        ):
            values["protocol"] = "published"  # Data was filmed by it, whatever the setting said.
    now = _REMOVED | ({"model.full_horizon_share": 0.0} if values.get("data") else {})
    had = {name: values.pop(name, value) for name, value in now.items()}
    lost = {name: value for name, value in had.items() if _spelled(value) != _spelled(now[name])}
    if "encoder.club_form" in lost and "encoder.club_weight" in values:
        # It would collapse the latent under the form that is left.
        lost["encoder.club_weight"] = values.pop("encoder.club_weight")
    if lost:
        values["pinned.removed"] = [f"{name} {_spelled(value)}" for name, value in lost.items()]
    return {_PINNED.get(name, name): value for name, value in values.items()}


def _spelled(value: Any) -> str:
    """The same for a checkpoint's number and for its text in a file."""
    with suppress(TypeError, ValueError):
        return f"{float(value):g}"
    return str(value)


def _needs_no_padding(values: Values) -> bool:
    """Whether the encoder read the whole frame as it was."""
    with suppress(LookupError, TypeError, ValueError, ZeroDivisionError):
        side, field, jump = int(values["pixels.size"]), 4, 2
        for stride in values.get("encoder.strides", (2, 1)):
            field, jump = field + 2 * jump, jump * int(stride)
        left_over = {
            "patches": side % 4,
            "palette": side % (4 * max(1, side // 24)),
            "resnet": side % 2,
            "plain": (side - field) % jump,
        }
        return not left_over[values["encoder.network"]]
    return False


def replay(arrays: Values) -> Values:
    """A chunk's arrays."""
    others = dict(arrays)
    observation = others.pop("observation")
    part = "image" if len(observation.shape) == 4 else "state"
    stream = np.zeros(observation.shape[:1], np.int16)
    return others | {f"observation.{part}": observation, "stream": stream}


def checkpoint(stored: Values) -> Values:
    """One whose config is by dotted names already."""
    spec = stored["spec"]
    shape, size = spec["observation_shape"], spec["action_size"]
    part = "image" if len(shape) == 4 else "state"
    actions = {"kind": "box", "size": size, "bounds": spec.get("action_bounds", [])}
    training = stored["training"]
    return (
        {"recent": None, "own_policy_seeds": False}
        | stored
        | {
            "config": config(stored["config"]),
            "spec": {
                "parts": {part: shape},
                "actions": actions,
                "reward_bound": spec["reward_bound"],
            },
            "networks": _weights(stored["networks"], part),
            "training": training and _training(training, stored["networks"], part, size),
        }
    )


def _training(stored: Values, networks: Values, part: str, action_size: int) -> Values:
    former = stored["agent"]
    learners = former["learners"]
    if not any(name.startswith("learning.") for name in learners):  # Only imitation had them.
        newest = former.get("newer_weights", networks)
        learners = {f"learning.{name}": each for name, each in newest.items()} | learners
    random = {"cpu": former["random"], "cuda": former["cuda_random"]}
    agent = {
        "learners": _weights(learners, part) | _moments(learners, former["optimiser"]["state"]),
        "updates": former["updates"],
        "random": {"world": random, "control": random},
    }
    waiting = [
        each | {"weights": _weights(each["weights"], part)}
        for each in stored.get("waiting_evaluations", [])
    ]
    training = stored | {"agent": agent, "waiting_evaluations": waiting}
    if "collector" in stored:
        # Environments and updates drew from one stream.
        training.setdefault("env_random", former["random"])
        training["collector"] = _collector(stored["collector"], part, action_size)
    return training


def _moments(learners: Values, stored: dict[int, Values]) -> Values:
    """Adam's, in a row for each network. They were stored by position among the trained weights."""
    trained = [
        name
        for name in learners
        if re.search(r"\.(weight|bias|log_)[^.]*$", name) and ".copy." not in name
    ]
    rows = defaultdict(list)
    for index, name in enumerate(trained):
        if index in stored and not name.startswith(_REMOVED_WEIGHTS):
            moments = stored[index]
            network = re.sub(r"^(learning\.|objective\.|sac\.log_)", "", name).partition(".")[0]
            unbiased = moments["exp_avg_sq"] / (1 - _SQUARE_DECAY ** float(moments["step"]))
            rows[f"optimisers.{network}.mean"].append(moments["exp_avg"].flatten())
            rows[f"optimisers.{network}.square"].append(unbiased.flatten())
    return {name: each[0].new_tensor(np.concatenate(each)) for name, each in rows.items()}


def _collector(stored: Values, part: str, action_size: int) -> Values:
    policy, episode = stored["policy"]["inner"], stored["episode"]
    action = policy["random"].new_zeros(1, action_size).float()
    if episode:
        action = episode["actions"][-1:]
        number, observation = stored["counts"]["episodes"], {part: episode["obs"]}
        episode = episode | {"number": number, "longest": math.inf, "observation": observation}
    carry = {"action": action, "memory": {}, "random": [policy["random"]]}
    return {"counts": stored["counts"], "carry": carry, "episodes": [episode]}


def _weights(stored: Values, part: str) -> Values:
    floors = {
        name.removesuffix("variance") + "std_floor": variance.new_tensor(1e-6).float()
        for name, variance in stored.items()
        if name.endswith(".variance")
    }
    return _renamed(floors | stored, part)


def _renamed(stored: Values, part: str) -> Values:
    def rename(name: str) -> str:
        for pattern, replacement in _RENAMED.items():
            name = re.sub(pattern, replacement.replace("PART", part), name)
        return name

    return {
        rename(name): each for name, each in stored.items() if not name.startswith(_REMOVED_WEIGHTS)
    }
