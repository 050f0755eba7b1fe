"""Evaluate a trained agent, and export a video."""

import argparse
import json
import sys
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import get_args

from worldagent.cli.parser import at_least
from worldagent.config.schema import PolicyName
from worldagent.errors import notify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="A run folder or a checkpoint file.")
    parser.add_argument("--episodes", type=at_least(1), metavar="N", help="Default: the run's.")
    parser.add_argument("--seed", type=at_least(0), metavar="S", help="Default: the run's.")
    parser.add_argument(
        "--video", type=Path, metavar="FILE", help="The first episode, as .mp4 or .gif."
    )
    parser.add_argument("--policy", choices=get_args(PolicyName), help="Default: the run's.")
    parser.add_argument(
        "--json", action="store_true", help="Print one object with returns and mean."
    )


def run(args: argparse.Namespace) -> None:
    from worldagent.envs.make import FINE_VIDEO, require_video
    from worldagent.loops.evaluate import evaluate
    from worldagent.runs.video import check_video_path, write_video
    from worldagent.trained import TrainedAgent

    if args.video:
        check_video_path(args.video)
    given = {"eval.episodes": args.episodes, "seed": args.seed, "eval.policy": args.policy}
    agent = TrainedAgent(
        args.run, {name: value for name, value in given.items() if value is not None}
    )
    config = agent.config
    # Whatever a user's environment prints must not land among the results.
    with redirect_stdout(sys.stderr), closing(agent.make_env(FINE_VIDEO)) as env:
        if args.video:
            require_video(env, config)
        result = evaluate(
            env, agent.policy(), config.eval.episodes, config.seed, record=bool(args.video)
        )
    if args.json:
        print(json.dumps({"returns": result.returns, "mean": result.mean}))
    else:
        print("returns:", " ".join(f"{each:.1f}" for each in result.returns))
        print(f"mean: {result.mean:.1f}")
    if args.video:
        write_video(args.video, result.frames, env.metadata["render_fps"])
        notify(f"Wrote {args.video}")
