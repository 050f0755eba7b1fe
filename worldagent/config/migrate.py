"""From what earlier releases stored to the present format. No other module knows an older one.

Format 1 had one environment, one observation array and more settings. Files are converted as they
are read, and only a resume writes a run's config and checkpoint again.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from worldagent.errors import UserError, notify

VERSION = 2

Values = dict[str, Any]

# What a whole config that lacks these settings was made with.
_FORMER = {
    "envs": 1,
    "protocol": "published",
    "pixels.zoom": 1.0,
    "encoder.network": "plain",
    "encoder.whole_frame": False,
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
    "search.features": "pinned.search_features",
    "search.hidden_size": "pinned.search_hidden_size",
}
# With the value that every run now has. No network that acts depends on them.
_REMOVED: Values = {
    "encoder.club_form": "observation",
    "encoder.club_budget": None,
    "encoder.reconstruction_weight": 0.0,
    "model.reward_weight": 5.0,
    "model.full_horizon_share": 0.75,
    "sac.actor_every": 2,
    "sac.initial_temperature": 0.01,
    "imagination.trace_decay": 0.95,
    "planner.actor_samples": 16,
    "planner.elites": 12,
    "planner.rounds": 2,
    "planner.initial_std": 0.2,
    "search.elite_share": 0.25,
    "search.memory": 2,
    "search.best_share": 0.01,
    "search.starts": 4,
}
# Patterns for the start of a weight's name, and what replaces them. PART is the observation's.
_RENAMED = {
    r"^target_encoder\.copy\.": "target_encoder.parts.PART.",
    r"^(learning\.)?encoder\.": r"\1encoder.parts.PART.",
    r"^sac\.target_critics\.copy\.": "target_critics.",
    r"^sac\.": "",
    r"^objective\.magnitude": "return_magnitude",
    r"^objective\.": "",
}
_REMOVED_WEIGHTS = ("latent_losses.club.", "latent_losses.reconstruction.")
_notify_once = cache(notify)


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


def flatten(nested: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{name}": inner for name, inner in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def config(stored: Values) -> Values:
    """By dotted names. A value is text if it comes from a file."""
    values = dict(stored)
    if "runtime.compile" in values and "seed" in values:  # a run's own, not a file of overrides
        values = _FORMER | values
        side = str(values.get("pixels.size"))
        in_whole_patches = (
            values["encoder.network"] == "patches" and side.isdecimal() and int(side) % 4 == 0
        )
        if in_whole_patches or values.get("observation") == "state":
            values["encoder.whole_frame"] = True  # Nothing is padded either way.
        if values.get("data") and values.get("pixels.camera") is None:
            values["protocol"] = "published"  # Data was filmed by it, whatever the setting said.
    now = _REMOVED | ({"model.full_horizon_share": 0.0} if values.get("data") else {})
    lost = [name for name, value in now.items() if str(values.pop(name, value)) != str(value)]
    if (
        "encoder.club_form" in lost
    ):  # Its weight would collapse the latent under the form that is left.
        values.pop("encoder.club_weight", None)
        lost.append("encoder.club_weight")
    if lost:
        _notify_once(
            f"Stored values of removed settings give way to the defaults: {', '.join(lost)}."
        )
    if str(samples := values.get("planner.samples")).isdecimal():
        values["planner.samples"] = max(int(str(samples)), 8)
    return {_PINNED.get(name, name): value for name, value in values.items()}


def replay(arrays: Mapping[str, Any]) -> Values:
    """A chunk's arrays, which need not have been read yet."""
    observation = arrays["observation"]
    others = {name: each for name, each in arrays.items() if name != "observation"}
    part = "image" if len(observation.shape) == 4 else "state"
    stream = np.broadcast_to(np.int16(0), observation.shape[:1])
    return others | {f"observation.{part}": observation, "stream": stream}


def checkpoint(stored: Values) -> Values:
    spec = stored["spec"]
    shape, size = spec["observation_shape"], spec["action_size"]
    part = "image" if len(shape) == 4 else "state"
    actions = {"kind": "box", "size": size, "bounds": spec.get("action_bounds", [])}
    training = stored["training"]
    return (
        {"recent": None, "own_policy_seeds": False}
        | stored
        | {
            "config": config(flatten(stored["config"])),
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
    agent = dict(stored["agent"])
    agent["optimiser"] = _renamed(_moments(agent, networks), part)
    for name in agent.keys() & {"learners", "newer_weights"}:
        agent[name] = _weights(agent[name], part)
    waiting = [
        each | {"weights": _weights(each["weights"], part)}
        for each in stored.get("waiting_evaluations", [])
    ]
    training = stored | {"agent": agent, "waiting_evaluations": waiting}
    if "collector" in stored:
        # Environments and updates drew from one stream.
        training.setdefault("env_random", agent["random"])
        training["collector"] = _collector(stored["collector"], part, action_size)
    return training


def _moments(agent: Values, networks: Values) -> Values:
    """Adam's state by name. It was stored by the position among the weights that were trained."""
    learners = agent["learners"]
    imitates = any(name.startswith("learning.") for name in learners)
    trained = [
        name
        for name in [*([] if imitates else networks), *learners]
        if re.search(r"\.(weight|bias|log_)[^.]*$", name) and ".copy." not in name
    ]
    return {trained[index]: moments for index, moments in agent["optimiser"]["state"].items()}


def _collector(stored: Values, part: str, action_size: int) -> Values:
    policy, episode = stored["policy"]["inner"], stored["episode"]
    action = policy["random"].new_zeros(1, action_size).float()
    if episode:
        action = episode["actions"][-1:]
        number, observation = stored["counts"]["episodes"], {part: episode["obs"]}
        episode = episode | {"number": number, "observation": observation}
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
