"""A run's encoder and actor as one ONNX graph."""

import importlib.util
import json
import logging
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from worldagent.atomic import write_atomically
from worldagent.config.resolve import action_repeat, camera, render_size, task_name, zoom
from worldagent.envs.make import QUICK_VIDEO, spec_of
from worldagent.errors import UserError, missing_extra, notify
from worldagent.models.networks import HeadNetworks
from worldagent.runs.provenance import versions
from worldagent.trained import TrainedAgent


class ActingGraph(nn.Module):
    def __init__(self, agent: TrainedAgent, bounds: list[Any]) -> None:
        super().__init__()
        self.networks = agent.networks.as_module()
        self.low, self.high = torch.tensor(bounds)

    def forward(self, obs: Tensor) -> Tensor:
        networks: Any = self.networks
        latent = networks.encoder(obs).mean
        unit = networks.head.act(latent)[0] if "head" in networks else networks.actor(latent).mode()
        unit = unit.reshape(-1, *self.low.shape)
        action = (self.high + self.low) / 2 + (self.high - self.low) / 2 * unit
        return action.clamp(self.low, self.high)


def export(agent: TrainedAgent, path: Path) -> None:
    config, spec = agent.config, agent.spec
    if config.eval.policy != "actor":
        raise UserError(
            f"the run's policy, {config.eval.policy}, cannot be exported; "
            "--policy actor exports its actor"
        )
    if isinstance(agent.networks, HeadNetworks) and agent.networks.head.draws_at_random:
        raise UserError(
            f"the run's policy, {config.imitation.head}, draws at random and cannot be exported"
        )
    if not (importlib.util.find_spec("onnx") and importlib.util.find_spec("onnxscript")):
        raise missing_extra("export", "onnx")
    unit_bounds = [[-1.0] * spec.action_size, [1.0] * spec.action_size]
    bounds = _action_bounds(agent)
    # A stored run that never met an environment may hold these bounds for want of the real ones.
    normalised = not bounds or (bounds == unit_bounds and _knows_only_data(agent))
    if normalised:
        notify("The file gives actions in [-1, 1]; map them onto any other bounds yourself.")
    # A batch of one would be taken for a constant.
    example = torch.zeros(2, *spec.observation_shape)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            ActingGraph(agent, bounds or unit_bounds).eval(),
            (example.byte() if spec.has_pixels else example,),
            input_names=["observation"],
            output_names=["action"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    assert program
    facts = {"worldagent": str(versions()["worldagent"]), "task": task_name(config)}
    facts["action_repeat"] = str(action_repeat(config))
    facts["action_units"] = "normalised" if normalised else "environment"
    facts["action_bounds"] = json.dumps(bounds or unit_bounds)
    if spec.has_pixels:
        facts |= {"frame_size": str(config.pixels.size), "frame_stack": str(config.pixels.stack)}
    if spec.has_pixels and config.domain:
        facts |= {"camera": str(camera(config)), "zoom": str(zoom(config))}
        facts |= {"render_size": str(render_size(config)), "rendering": config.pixels.rendering}
        facts["distract"] = config.distract
    elif spec.has_pixels:
        facts["pixel_source"] = config.pixels.source
    program.model.metadata_props.update(facts)
    for node in program.model.graph:
        node.metadata_props.clear()  # Its stack traces hold the user's paths.
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as file:
        file.write(program.model_proto.SerializeToString())


def _knows_only_data(agent: TrainedAgent) -> bool:
    return bool(agent.config.data) and not (agent.config.domain or agent.config.env)


def _action_bounds(agent: TrainedAgent) -> list[Any]:
    """Where a checkpoint lacks them, its environment is asked, if it names one."""
    if agent.spec.action_bounds or _knows_only_data(agent):
        return agent.spec.action_bounds
    with closing(agent.make_env(QUICK_VIDEO)) as env:
        return spec_of(env, agent.config).action_bounds
