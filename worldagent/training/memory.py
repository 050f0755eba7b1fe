"""What a run would need of the machine's memory, known before any of it is taken."""

import math

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from worldagent import build
from worldagent.config.resolve import shift
from worldagent.config.schema import Config
from worldagent.config.settings import replace
from worldagent.data.on_disk import in_memory
from worldagent.data.replay import Replay
from worldagent.errors import UserError
from worldagent.machine import MAX_MEMORY_SHARE, Hardware, choose_hardware, tightest_limit
from worldagent.types import Spec

# With its gradient, two moments, its average, and the copies that act, wait and are saved.
COPIES_OF_A_WEIGHT = 12
# What the backward pass keeps, and as much again for gradients and passing values.
COPIES_OF_A_BATCH = 2
CPU = torch.device("cpu")


def replay_bytes(config: Config, spec: Spec) -> int:
    return Replay.bytes_needed(in_memory(config, spec), config.replay.capacity, shift(config))


def check_memory(config: Config, spec: Spec, *, resuming: bool = False) -> None:
    """A resumed run cannot change its sizes, so no estimate stops it: only replay is checked."""
    limit, whose = tightest_limit()
    left = MAX_MEMORY_SHARE * limit

    def refuse(what: str, needed: int, mend: str) -> UserError:
        return UserError(
            f"{what} would need {needed / 1e9:,.1f} GB, which brings the run over "
            f"{MAX_MEMORY_SHARE:.0%} of the {limit / 1e9:.1f} GB {whose}; {mend}"
        )

    weights = 0 if resuming else COPIES_OF_A_WEIGHT * _weight_bytes(config, spec)
    if weights > left:
        raise refuse("the networks", weights, "lower their sizes, or pixels.size")
    left -= weights
    if not resuming and choose_hardware(config).device == CPU:
        windows = COPIES_OF_A_BATCH * config.training.batch_size
        # Large networks are slow to build, and the observations as floats may settle it.
        if (update := windows * 4 * sum(map(math.prod, spec.parts.values()))) <= left:
            update = windows * _window_bytes(config, spec)
        if update > left:
            raise refuse("an update", update, "lower training.batch_size or pixels.size")
        left -= update
    if (replay := replay_bytes(config, spec)) > left:
        fits = int(config.replay.capacity * left / replay)
        mend = "use fewer episodes" if config.data else f"set replay.capacity to at most {fits}"
        raise refuse("replay", replay, mend)


def _weight_bytes(config: Config, spec: Spec) -> int:
    with torch.device("meta") as nowhere:
        networks = build.build_networks(config, spec, nowhere)
    return sum(each.nbytes for each in networks.parameters())


def _window_bytes(config: Config, spec: Spec) -> int:
    """What one more window adds to an update, measured on two tiny batches."""

    def measure(size: int) -> int:
        short = {"model.recall": min(config.model.recall, 2)}
        tiny = replace(config, {"training.batch_size": size} | short)
        agent = build.build_agent(tiny, spec, Hardware(CPU, bf16=False, threads=1))
        batch = build.blank_batch(tiny, spec, CPU)
        held = {each.data_ptr(): each for each in pytree.tree_leaves(batch)}

        def keep(tensor: Tensor) -> Tensor:
            held[tensor.untyped_storage().data_ptr()] = tensor
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            agent.update(batch, 0)
        return sum(each.untyped_storage().nbytes() for each in held.values())

    return (measure(4) - measure(2)) // 2
