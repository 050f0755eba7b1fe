"""A device that keeps its data on the CPU, and refuses to mix with CPU tensors, as a GPU would.

It rests on a private part of torch, and cannot be removed again, so it runs as a script: each
argument is a command line for worldagent.
"""

import sys

import torch
from torch.utils import _pytree as pytree
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("standin")
torch.standin.get_amp_supported_dtype = lambda: [torch.bfloat16]
torch.inference_mode = torch.no_grad  # A subclass of Tensor has no views in inference mode.
DEVICE = torch.device("standin:0")
aten = torch.ops.aten
# On a GPU too, these take tensors from the CPU.
MAY_MIX = (aten.copy_, aten._to_copy, aten.index, aten.index_put_, aten.index_put)


class Remote(torch.Tensor):
    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        return cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=DEVICE, **layout
        )

    def __init__(self, held):
        self.held = held

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        leaves = pytree.tree_leaves((args, kwargs))
        is_mixed = any(type(each) is torch.Tensor and each.ndim for each in leaves)
        if is_mixed and operation.overloadpacket not in MAY_MIX:
            raise RuntimeError(f"{operation} got tensors on two devices")
        return run(operation, args, kwargs or {})

    def tolist(self):
        return self.held.tolist()

    def __deepcopy__(self, memo):
        copied = Remote(self.held.clone())
        is_weight = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(copied, self.requires_grad) if is_weight else copied

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)


def run(operation, args, kwargs):
    leaves = pytree.tree_leaves((args, kwargs))
    given = {id(getattr(each, "held", each)): each for each in leaves if torch.is_tensor(each)}
    stays = (kwargs.get("device") or DEVICE).type == DEVICE.type
    kwargs = kwargs | ({"device": torch.device("cpu")} if "device" in kwargs else {})
    args, kwargs = pytree.tree_map_only(Remote, lambda each: each.held, (args, kwargs))

    def placed(result):
        if operation._schema.is_mutable and id(result) in given:
            return given[id(result)]
        return Remote(result) if stays else result

    return pytree.tree_map_only(torch.Tensor, placed, operation(*args, **kwargs))


# Calls that make a tensor have none to be dispatched by.
makers, library = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
makers.fallback(lambda operation, *args, **kwargs: run(operation, args, kwargs), "PrivateUse1")


def copy_from(source, target, non_blocking=False):
    getattr(target, "held", target).copy_(getattr(source, "held", source))
    return target


library.impl("_copy_from", copy_from, "PrivateUse1")


def gru_cell(cell, inputs, memory):
    """Off the CPU, torch asks for a fused kernel."""
    given = torch.nn.functional.linear(inputs, cell.weight_ih, cell.bias_ih).chunk(3, 1)
    kept = torch.nn.functional.linear(memory, cell.weight_hh, cell.bias_hh).chunk(3, 1)
    reset, update = ((given[gate] + kept[gate]).sigmoid() for gate in (0, 1))
    return (given[2] + reset * kept[2]).tanh().lerp(memory, update)


torch.nn.GRUCell.forward = gru_cell

if __name__ == "__main__":
    from worldagent import cli, machine
    from worldagent.training import session

    try:
        torch.ones(2, device=DEVICE) + torch.ones(2)
        sys.exit("the stand-in lets devices mix")
    except RuntimeError:
        pass
    session.choose_hardware = lambda _: machine.Hardware(DEVICE, bf16=False, threads=1)
    for command in sys.argv[1:]:
        if status := cli.main(command.split()):
            sys.exit(status)
