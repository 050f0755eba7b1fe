"""Each stage of an update as one native library: traced, built by Inductor, and cached."""

import hashlib
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor, fx
from torch.utils import _pytree as pytree

from worldagent import build, plugins
from worldagent.agent.base import WORLD, Agent
from worldagent.errors import RunError, first_line, notify
from worldagent.machine import find_cpp_compiler
from worldagent.training.gpu import CudaGraph, Kernel
from worldagent.types import Batch, Metrics, Spec, Tensors

OPTIONS = {
    "fallback_random": True,  # Eager's random numbers, so that the two can be compared.
    # These shorten the build. The wrapper only calls kernels, always on the same shapes.
    "aot_inductor.compile_wrapper_opt_level": "O0",
    "size_asserts": False,
}


def compile_stages(agent: Agent, spec: Spec, *stages: str) -> str | None:
    """Gives the cause if that fails. Either way, the agent's state is left as it was."""
    try:
        with _quietly(), torch.random.fork_rng(devices=[]):
            for stage in stages:
                batch = build.blank_batch(agent.config, spec, agent.device)
                agent.compiled[stage] = _compile(agent, batch if stage == WORLD else None)
    except Exception as error:  # Compilers fail in many ways, and eager does not need one.
        return first_line(error)
    return None


def _compile(agent: Agent, example: Batch | None) -> Callable[[Batch | None, Tensors], Metrics]:
    """What stands in for the agent's `forward`, and changes the agent's own tensors."""
    graph, inputs, names = _trace(agent, example)
    has_own_classes = plugins.modules_of(plugins.learned_classes(agent.config))
    if has_own_classes and _fingerprint(graph) != _fingerprint(_trace(agent, example)[0]):
        raise RunError("a class of yours uses Python values that change between calls")
    path = _library(graph, inputs)
    try:
        # Its Python wrapper would walk through all the arguments at each call.
        index = -1 if agent.device.index is None else agent.device.index
        loader = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, index)
    except RuntimeError:
        path.unlink(missing_ok=True)  # The next run builds it anew.
        raise
    loader.run(inputs)  # On copies: a library that was built wrongly may fail only when it runs.
    state = {name: each.detach() for name, each in _state(agent).items()}
    run: Kernel = loader.run
    if agent.device.type == "cuda":
        try:
            run = CudaGraph(run, [*state.values(), *inputs[len(state) :]])
        except RuntimeError as error:
            notify(f"A stage runs without a CUDA graph, and more slowly: {first_line(error)}")

    def stage(batch: Batch | None, now: Tensors) -> Metrics:
        if batch:  # An encoder's `track` may have put new tensors in its buffers' places.
            state.update(agent.learning.encoder.named_buffers("learning.encoder"))
        (values,) = run([*state.values(), *pytree.tree_leaves((batch or (), now))])
        return dict(zip(names, values, strict=True))

    return stage


def _fingerprint(graph: fx.GraphModule) -> str:
    """It holds all that settings and a user's own classes decide."""
    return repr((graph.code, [each.tolist() for each in graph.buffers()]))


def _library(graph: fx.GraphModule, inputs: list[Tensor]) -> Path:
    from torch._inductor import aoti_compile_and_package
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    shapes = [(each.shape, each.stride(), each.dtype, each.device) for each in inputs]
    gpu = inputs[0].is_cuda and torch.cuda.get_device_capability(inputs[0].device)
    machine = (torch.cpu.get_capabilities(), torch.get_num_threads(), gpu, find_cpp_compiler())
    versions = (torch.__version__, version("worldagent"))
    key = repr((_fingerprint(graph), shapes, machine, versions, OPTIONS))
    path = Path(cache_dir(), f"worldagent-{hashlib.sha256(key.encode()).hexdigest()}.pt2")
    with FileLock(path.with_suffix(".lock")):  # A sweep's runs all ask for the same one.
        if not path.exists():
            partial = str(path.with_suffix(".partial.pt2"))
            program = torch.export.export(graph, tuple(inputs))
            if torch.backends.cpu.get_cpu_capability() != "AVX512":
                _leave_pixels_to_torch(program.graph)
            aoti_compile_and_package(program, package_path=partial, inductor_configs=dict(OPTIONS))
            Path(partial).replace(path)
    return path


@contextmanager
def _quietly() -> Iterator[None]:
    """The compiler's warnings speak of its own insides."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _leave_pixels_to_torch(graph: fx.Graph) -> None:
    """Without AVX-512, Inductor's loops gather and convert bytes at a fifth of the speed."""
    aten = torch.ops.aten
    for node in graph.nodes:
        source = node.all_input_nodes[0].meta.get("val") if node.all_input_nodes else None
        is_move = node.target in (aten.gather.default, aten._to_copy.default)
        if is_move and source is not None and source.dtype in (torch.uint8, torch.int32):
            node.meta["custom"] = {"fallback_to_eager": True}


def _state(agent: Agent) -> Tensors:
    return {**dict(agent.named_parameters()), **dict(agent.named_buffers())}


def _trace(agent: Agent, batch: Batch | None) -> tuple[fx.GraphModule, list[Tensor], list[str]]:
    """With its backward passes, as a function that changes its inputs in place."""
    from torch.fx.experimental.proxy_tensor import make_fx

    state, names = _state(agent), list[str]()
    leaves, structure = pytree.tree_flatten((state, batch or (), agent.scheduled(0)))

    def update(*inputs: Tensor) -> Tensor:
        given, traced_batch, now = pytree.tree_unflatten(inputs, structure)
        given = {
            name: each.detach().requires_grad_() if state[name].requires_grad else each
            for name, each in given.items()
        }
        after = dict(given)
        metrics = torch.func.functional_call(agent, after, (traced_batch or None, now))
        for name, each in after.items():
            if each is not given[name]:  # A user's module assigned to its buffer.
                given[name].copy_(each.detach())
        names.extend(metrics)
        return torch.stack(list(metrics.values())).detach()

    inputs = [each.detach().clone() for each in leaves]
    return make_fx(update)(*inputs), inputs, names
