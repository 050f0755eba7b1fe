"""The command that checks this computer."""

import argparse
import time
from collections.abc import Callable
from contextlib import closing

from worldagent.config.schema import Config
from worldagent.errors import UserError, first_line

_CHEETAH = Config(domain="cheetah", task="run")


def doctor_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with status 1 if training from pixels would not work."


def doctor_command(args: argparse.Namespace) -> int:
    """Check the renderer, device, precision, compiler and memory."""
    checks: dict[str, Callable[[], str]] = {
        "renderer": _renderer,
        "device": _device,
        "precision": _precision,
        "compiler": _compiler,
        "memory": _memory,
    }
    status = 0
    for name, check in checks.items():
        try:
            print(f"{name:<11}{check()}", flush=True)
        except UserError as problem:
            print(f"{name:<11}FAILED: {problem}", flush=True)
            status = 1
    return status


def _renderer() -> str:
    from worldagent.envs.make import as_gymnasium, make_environments
    from worldagent.envs.opengl import choose_renderer, describe_renderer

    with closing(as_gymnasium(make_environments(_CHEETAH, 1))) as env:
        obs, _ = env.reset(seed=0)
        if obs.min() == obs.max():
            raise UserError(f"{choose_renderer()} draws blank frames; try MUJOCO_GL=osmesa")
        began, count = time.perf_counter(), 50
        for _ in range(count):
            env.step(env.action_space.sample())
        milliseconds = 1000 * (time.perf_counter() - began) / count
    return f"{describe_renderer()}, {milliseconds:.1f} ms per agent step of cheetah-run"


def _device() -> str:
    from worldagent.machine import choose_hardware

    hardware = choose_hardware(_CHEETAH)
    return f"{hardware.device}, threads: {hardware.threads}"


def _precision() -> str:
    from worldagent.machine import choose_hardware

    return (
        "bf16"
        if choose_hardware(_CHEETAH).bf16
        else "fp32: there is no native bf16, so updates are slower"
    )


def _compiler() -> str:
    import torch

    from worldagent.machine import find_cpp_compiler

    mend = "so updates run eagerly and more slowly; install g++ and Python's headers"
    if (compiler := find_cpp_compiler()) is None:
        return f"none, {mend}"
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(8))
    except Exception as error:
        return f"{compiler} fails ({first_line(error)}), {mend}"
    return compiler


def _memory() -> str:
    from worldagent.actions.box import BoxActions
    from worldagent.machine import memory_limit
    from worldagent.training.memory import check_memory, replay_bytes
    from worldagent.types import IMAGE, Spec

    pixels = _CHEETAH.pixels
    spec = Spec({IMAGE: (pixels.stack, pixels.size, pixels.size, 3)}, BoxActions(6))
    check_memory(_CHEETAH, spec)
    limit, replay = memory_limit() / 1e9, replay_bytes(_CHEETAH, spec) / 1e9
    return f"{limit:.1f} GB; the default replay takes {replay:.1f} GB"
