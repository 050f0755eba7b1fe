"""Compiles an agent's update before the run begins, or leaves it eager."""

import copy

import numpy as np
import torch

from worldagent.agents.base import Agent
from worldagent.build import build_sampler
from worldagent.config.schema import Config
from worldagent.data.replay import Replay
from worldagent.errors import first_line, notify
from worldagent.machine.compiler import compile_function, find_cpp_compiler
from worldagent.types import Batch, EnvSpec


def compile_update(agent: Agent, spec: EnvSpec) -> bool:
    """Whether it worked. Either way, the agent's state is left as it was."""
    if find_cpp_compiler() is None:
        notify("No C++ compiler was found, so updates run eagerly and more slowly; install g++.")
        return False
    notify("Compiling the update, which takes a minute or two the first time.")
    saved = copy.deepcopy((agent.weights(), agent.training_state()))
    agent.use_compiler(compile_function)
    try:
        agent.updates = 0  # The first update trains the actor too.
        agent.update(blank_batch(agent.config, spec, agent.networks.device), steps=0)
    except Exception as error:  # Compilers fail in many ways, and eager does not need one.
        notify(f"Compiling failed, so updates run eagerly and more slowly: {first_line(error)}")
        agent.use_compiler(lambda function: function)
        agent.optimiser.zero_grad()
        return False
    finally:
        agent.restore(*saved)
    return True


def blank_batch(config: Config, spec: EnvSpec, device: torch.device) -> Batch:
    replay = Replay(spec, capacity=2, padding=config.pixels.shift)
    obs = np.zeros(spec.observation_shape)
    replay.start_episode(obs)
    replay.add(np.zeros(spec.action_size), 0, obs, terminal=False)
    return build_sampler(config, replay, device).sample()
