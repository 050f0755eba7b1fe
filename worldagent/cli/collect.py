"""Record episodes of a trained agent, for `train --data`."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import get_args

from tqdm import tqdm

from worldagent.cli.parser import at_least
from worldagent.config.schema import PolicyName
from worldagent.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="A run folder or a checkpoint file.")
    add("--episodes", type=at_least(1), required=True, metavar="N", help="How many to add.")
    add("--out", type=Path, required=True, metavar="DIR", help="Gets a file for each episode.")
    add("--policy", choices=[*get_args(PolicyName), "random"], help="Default: the run's.")
    add("--noise", type=float, default=0.0, metavar="STD", help="Added to actions. Default: 0.")
    add("--seed", type=at_least(0), metavar="S", help="Default: the run's.")


def run(args: argparse.Namespace) -> None:
    at_random = args.policy == "random"
    if not 0 <= args.noise <= 2:
        raise UserError(f"--noise must lie between 0 and 2, not {args.noise}")
    if at_random and args.noise:
        raise UserError("--noise has no effect on random actions; leave it out")

    from worldagent.collect import collect
    from worldagent.trained import TrainedAgent

    flags = {"seed": args.seed, "eval.policy": None if at_random else args.policy}
    agent = TrainedAgent(args.run, {name: each for name, each in flags.items() if each is not None})
    out = args.out.expanduser()
    with redirect_stdout(sys.stderr):
        episodes = collect(agent, out, args.episodes, noise=args.noise, at_random=at_random)
        returns = list(tqdm(episodes, total=args.episodes, unit="episode", disable=None))
    print(f"{len(returns)} episodes in {out}, mean return {sum(returns) / len(returns):.1f}")
