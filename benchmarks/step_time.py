"""Where a training step's time goes. Run it on an idle machine; it takes train's flags."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from worldagent import build
from worldagent.agent.base import CONTROL, WORLD, Agent
from worldagent.cli.flags import Parser, add_setting_flags, at_least, flag_settings
from worldagent.config.load import read_configs
from worldagent.config.resolve import (
    action_repeat,
    agent_steps_per_update,
    env_count,
    shift,
    task_name,
)
from worldagent.config.schema import Config
from worldagent.config.settings import replace, validate
from worldagent.data.replay import Replay
from worldagent.envs.make import make_environments
from worldagent.machine import Hardware, choose_hardware, keep_freed_memory
from worldagent.training.compiler import compile_stages
from worldagent.training.rollout import Collector
from worldagent.types import Batch

Function = Callable[..., Any]

WARM_UP_CYCLES = 40


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._device = device

    def timed(self, part: str, function: Function) -> Function:
        def call(*arguments: Any) -> Any:
            began = time.perf_counter()
            result = function(*arguments)
            if self._device.type == "cuda":
                torch.cuda.synchronize()
            self.seconds[part] += time.perf_counter() - began
            return result

        return call


def matrix_product_rate(hardware: Hardware, side: int = 1024, count: int = 50) -> float:
    """FLOP/s of large square products, at the update's precision and threads."""
    dtype = torch.bfloat16 if hardware.bf16 else torch.float32
    left, right = torch.randn(2, side, side, device=hardware.device).to(dtype)
    watch = Stopwatch(hardware.device)
    for index in range(count):
        watch.timed(str(index), torch.matmul)(left, right)
    return 2 * side**3 / sorted(watch.seconds.values())[count // 2]


def flops_per_update(agent: Agent, batch: Batch) -> float:
    with FlopCounterMode(display=False) as counter:
        agent.update(batch, 0)
    return counter.get_total_flops()


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("--updates", type=at_least(1), default=300)
    add_setting_flags(parser)
    args = parser.parse_args(sys.argv[1:])
    cheetah = Config(domain="cheetah", task="run")
    config = validate(read_configs(args.config) | flag_settings(args), cheetah)
    hardware = choose_hardware(config)
    # As in a run, where one of several threads collects while the others update.
    hardware = hardware._replace(threads=max(1, hardware.threads - 1))
    torch.set_num_threads(hardware.threads)
    keep_freed_memory()

    envs = make_environments(config, env_count(config))
    spec = envs.spec
    agent = build.build_agent(config, spec, hardware)
    policy = build.build_policy(config, spec, agent.explorer(), hardware, explore=True)
    replay = Replay(spec, config.replay.capacity, shift(config))
    sampler = build.build_sampler(config, replay, hardware.device)
    watch = Stopwatch(hardware.device)
    collector = Collector(envs, policy, replay, replace(config, {"explore.random_agent_steps": 0}))
    collector.step()
    flops = flops_per_update(agent, sampler.sample())
    began = time.perf_counter()
    compiled = config.runtime.compile and not compile_stages(agent, spec, *agent.stages)
    print(task_name(config), hardware.device, hardware.precision, f"threads: {hardware.threads}")
    print(f"compiled in {time.perf_counter() - began:.0f} s" if compiled else "eager")

    for member in envs.members:
        member.observe = watch.timed("render", member.observe)  # type: ignore[method-assign]
    for name in ("step", "reset"):
        setattr(envs, name, watch.timed("physics", getattr(envs, name)))
    collect = watch.timed("act", collector.step)
    sample = watch.timed("sample", sampler.sample)
    world, control = (watch.timed(stage, agent.run_stage) for stage in (WORLD, CONTROL))
    for cycle in range(-WARM_UP_CYCLES, args.updates):
        if cycle == 0:
            watch.seconds.clear()
        while collector.counts.agent_steps < (WARM_UP_CYCLES + cycle + 1) * agent_steps_per_update(
            config
        ):
            collect()
        world(WORLD, sample(), 0)
        control(CONTROL, None, 0)
        agent.updates += 1
    # Each of these three holds the next. Acting includes the writing to replay.
    watch.seconds["act"] -= watch.seconds["physics"]
    watch.seconds["physics"] -= watch.seconds["render"]
    report(config, {part: total / args.updates for part, total in watch.seconds.items()})
    rate, peak = (
        flops * args.updates / (watch.seconds[WORLD] + watch.seconds[CONTROL]),
        matrix_product_rate(hardware),
    )
    print(
        f"update: {flops / 1e9:.2f} GFLOP at {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of "
        f"this machine's matrix-product rate of {peak / 1e9:.0f} GFLOP/s"
    )


def report(config: Config, seconds: dict[str, float]) -> None:
    env_steps, total = agent_steps_per_update(config) * action_repeat(config), sum(seconds.values())
    print(f"one update and its {env_steps} env steps:")
    for part in ("physics", "render", "act", "sample", CONTROL, WORLD):
        print(f"{part:>9}{1000 * seconds[part]:7.2f} ms{seconds[part] / total:6.0%}")
    print(f"{'total':>9}{1000 * total:7.2f} ms, {env_steps / total:.0f} env steps/s in turn")


if __name__ == "__main__":
    main()
