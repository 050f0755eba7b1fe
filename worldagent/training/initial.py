"""The weights that a run takes over from `init`."""

from pathlib import Path

import torch

from worldagent import build
from worldagent.config.inherited import HEAD_SETTINGS, NETWORK_SETTINGS
from worldagent.config.merge import differences
from worldagent.config.schema import Config
from worldagent.errors import UserError, notify
from worldagent.runs import checkpoint
from worldagent.types import EnvSpec, StateDict


def initial_weights(run: str, config: Config, spec: EnvSpec) -> StateDict:
    """Of the networks that both runs have. Optimiser, temperature and counters start afresh."""
    source = checkpoint.load(Path(run))
    if source.spec != spec:
        raise UserError(f"{run} was trained on {source.spec}, but this run has {spec}")
    same_head = (
        source.config.imitation.head == config.imitation.head and not source.config.search.source
    )
    ours = build.build_networks(config, spec, torch.device("cpu")).as_module().state_dict()
    parts = {_part(name) for name in ours} & {_part(name) for name in source.networks}
    parts -= set() if same_head else {"head"}
    theirs = {name: each for name, each in source.networks.items() if _part(name) in parts}
    shapes = {name: each.shape for name, each in ours.items() if _part(name) in parts}
    if shapes != {name: each.shape for name, each in theirs.items()}:
        changed = [
            f"{name} is {old} there, not {new}"
            for name, (old, new) in differences(source.config, config).items()
            if name.startswith((*NETWORK_SETTINGS, *HEAD_SETTINGS))
        ]
        raise UserError(f"the weights of {run} do not fit this run: {'; '.join(changed)}")
    notify(f"Starting from {run}: {', '.join(sorted(parts))}.")
    learners = source.training["agent"]["learners"] if source.training else {}
    prefix = "latent_losses."
    heads = {name.removeprefix(prefix): each for name, each in learners.items() if prefix in name}
    return {"networks": theirs, "latent_losses": heads}


def _part(name: str) -> str:
    return name.partition(".")[0]
