"""A run's encoder and actor as one ONNX graph."""

import importlib.util
import json
import logging
import warnings
from contextlib import closing
from pathlib import Path

import torch
from torch import Tensor, nn

from worldagent.actions.box import BoxActions
from worldagent.actions.kind import ActionKind
from worldagent.config.resolve import action_repeat, camera, render_size, task_name, zoom
from worldagent.envs.make import QUICK_VIDEO
from worldagent.envs.senses import Senses
from worldagent.errors import UserError, missing_extra, notify
from worldagent.files import write_atomically
from worldagent.nets.networks import HeadNetworks
from worldagent.runs.status import versions
from worldagent.training.trained import TrainedAgent
from worldagent.types import Carry


class ActingGraph(nn.Module):
    """The run's own policy, for one that neither remembers nor draws at random."""

    def __init__(self, agent: TrainedAgent, actions: ActionKind) -> None:
        super().__init__()
        self.networks, self.policy = agent.networks, agent.policy()
        self.to_env = actions.as_layer()
        self.parts = list(agent.spec.parts)

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        obs, nothing = dict(zip(self.parts, inputs, strict=True)), torch.empty(0)
        return (self.to_env(self.policy.act(obs, Carry(nothing, {}, []), nothing)[0]),)


class RememberingGraph(ActingGraph):
    """Its memory is the carry in a row, after a 1 that says that the episode has begun."""

    def __init__(self, agent: TrainedAgent, actions: ActionKind) -> None:
        super().__init__(agent, actions)
        latent_size = agent.networks.encoder.latent_size
        self.widths = [1, actions.size, latent_size, agent.config.model.memory_size]

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        *parts, memory = inputs
        has_begun, action, latent, gru = memory.split(self.widths, 1)
        carry = Carry(action, {"latent": latent, "gru": gru}, [])
        obs = dict(zip(self.parts, parts, strict=True))
        action, carry = self.policy.act(obs, carry, has_begun[:, 0] == 0)
        row = [torch.ones_like(has_begun), action, carry.memory["latent"], carry.memory["gru"]]
        return self.to_env(action), torch.cat(row, 1)


def export(agent: TrainedAgent, path: Path) -> None:
    config, spec = agent.config, agent.spec
    if config.eval.policy != "actor":
        raise UserError(
            f"the run's policy, {config.eval.policy}, cannot be exported; "
            "--policy actor exports its actor"
        )
    if isinstance(networks := agent.networks, HeadNetworks) and (
        networks.head.draws_at_random or networks.head.executes > 1
    ):
        habit = "draws at random" if networks.head.draws_at_random else "acts in chunks"
        raise UserError(
            f"the run's policy, {config.imitation.head}, {habit} and cannot be exported"
        )
    if not (importlib.util.find_spec("onnx") and importlib.util.find_spec("onnxscript")):
        raise missing_extra("export", "onnx")
    actions = _with_bounds(agent)
    bounds, unit_bounds = actions.bounds, BoxActions(actions.size).limits.tolist()
    # A stored run that never met an environment may hold these bounds for want of the real ones.
    is_unit = type(actions) is BoxActions and bounds == unit_bounds
    normalised = not bounds or (is_unit and _knows_only_data(agent))
    if normalised:
        notify("The file gives actions in [-1, 1]; map them onto any other bounds yourself.")
    # A batch of one would be taken for a constant.
    example = [
        torch.zeros(2, *shape, dtype=torch.uint8 if name in spec.images else torch.float32)
        for name, shape in spec.parts.items()
    ]
    graph = (RememberingGraph if config.remembers else ActingGraph)(agent, actions)
    inputs, outputs = list(spec.parts) if len(example) > 1 else ["observation"], ["action"]
    if isinstance(graph, RememberingGraph):
        example.append(torch.zeros(2, sum(graph.widths)))
        inputs, outputs = [*inputs, "memory"], [*outputs, "next_memory"]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph.eval(),
            (example,),
            input_names=inputs,
            output_names=outputs,
            dynamic_shapes=([{0: torch.export.Dim("batch")}] * len(example),),
            dynamo=True,
            verbose=False,
        )
    assert program
    facts = {"worldagent": str(versions()["worldagent"]), "task": task_name(config)}
    facts["action_repeat"] = str(action_repeat(config))
    facts["action_units"] = "normalised" if normalised else "environment"
    facts["action_bounds"] = json.dumps(bounds or unit_bounds)
    if spec.images:
        facts |= {"frame_size": str(config.pixels.size), "frame_stack": str(config.pixels.stack)}
    if spec.images and config.domain:
        facts |= {"camera": str(camera(config)), "zoom": str(zoom(config))}
        facts |= {"render_size": str(render_size(config)), "rendering": config.pixels.rendering}
        facts["distract"] = config.distract
    elif spec.images:
        facts["pixel_source"] = config.pixels.source
    if spec.senses:
        facts["input_sources"] = json.dumps(Senses.from_stored(spec.senses, config).sources)
    program.model.metadata_props.update(facts)
    for node in program.model.graph:
        node.metadata_props.clear()  # Its stack traces hold the user's paths.
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as file:
        file.write(program.model_proto.SerializeToString())


def _knows_only_data(agent: TrainedAgent) -> bool:
    return bool(agent.config.data) and not (agent.config.domain or agent.config.env)


def _with_bounds(agent: TrainedAgent) -> ActionKind:
    """Where a checkpoint lacks them, its environment is asked, if it names one."""
    if agent.spec.actions.bounds or _knows_only_data(agent):
        return agent.spec.actions
    with closing(agent.make_environments(QUICK_VIDEO)) as envs:
        return envs.spec.actions
