"""The weights that a run takes from the run it starts from."""

from pathlib import Path

import torch

from worldagent import build
from worldagent.config.fields import HEAD_SETTINGS, NETWORK_SETTINGS
from worldagent.config.schema import Config
from worldagent.config.settings import differences
from worldagent.errors import UserError, notify
from worldagent.runs import checkpoint
from worldagent.runs.checkpoint import Checkpoint
from worldagent.types import Spec, StateDict


def initial_weights(config: Config, spec: Spec) -> StateDict | None:
    """Optimiser, temperature and counters start afresh."""
    if not (run := config.init):
        _check_frozen(config, set())
        return None
    source = checkpoint.load(Path(run))
    ours = build.build_networks(config, spec, torch.device("cpu")).state_dict()
    parts = _parts_to_load(config, source, {_part(name) for name in ours})
    _check_frozen(config, parts)
    if source.spec.parts != spec.parts or (source.spec != spec and parts != {"encoder"}):
        mend = "; --transfer.load encoder takes what fits" * (source.spec.parts == spec.parts)
        raise UserError(f"{run} was trained on {source.spec}, but this run has {spec}{mend}")
    theirs = {name: each for name, each in source.networks.items() if _part(name) in parts}
    shapes = {name: each.shape for name, each in ours.items() if _part(name) in parts}
    if shapes != {name: each.shape for name, each in theirs.items()}:
        changed = [
            f"{name} is {old} there, not {new}"
            for name, (old, new) in differences(source.config, config).items()
            if name.startswith((*NETWORK_SETTINGS, *HEAD_SETTINGS))
        ]
        raise UserError(f"the weights of {run} do not fit this run: {'; '.join(changed)}")
    if "head.anchor.batches" in theirs and "head" not in config.transfer.freeze:
        theirs["head.anchor.batches"].zero_()  # New data needs a new fit.
    notify(f"Starting from {run}: {', '.join(sorted(parts))}.")
    has_heads = "encoder" in parts and source.spec == spec
    learners = source.training["agent"]["learners"] if source.training and has_heads else {}
    prefix = "latent_losses."
    heads = {name.removeprefix(prefix): each for name, each in learners.items() if prefix in name}
    return {"networks": theirs, "latent_losses": heads}


def _parts_to_load(config: Config, source: Checkpoint, ours: set[str]) -> set[str]:
    shared = ours & {_part(name) for name in source.networks}
    if source.config.imitation.head != config.imitation.head or source.config.search.source:
        shared.discard("head")
    if not (chosen := set[str](config.transfer.load)):
        return shared
    if absent := chosen - shared:
        raise UserError(f"transfer.load names {min(absent)}, which the two runs do not share")
    # Values and predicted rewards are in the scale's units.
    return chosen | ({"reward_scale"} if chosen & {"critics", "transition"} else set())


def _check_frozen(config: Config, loaded: set[str]) -> None:
    if random := set(config.transfer.freeze) - loaded:
        raise UserError(f"transfer.freeze names {min(random)}, which no --init gives weights to")


def _part(name: str) -> str:
    return name.partition(".")[0]
