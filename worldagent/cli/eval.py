"""Evaluate a trained agent, and export a video."""

import argparse
import json
import sys
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import get_args

from worldagent.cli.parser import at_least
from worldagent.config.idle import check_flags_act
from worldagent.config.merge import labelled
from worldagent.config.schema import DistractionLevel, PolicyName
from worldagent.errors import UserError, notify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="A run folder or a checkpoint file.")
    parser.add_argument("--episodes", type=at_least(1), metavar="N", help="Default: the run's.")
    parser.add_argument("--seed", type=at_least(0), metavar="S", help="Default: the run's.")
    parser.add_argument(
        "--video", type=Path, metavar="FILE", help="The first episode, as .mp4 or .gif."
    )
    parser.add_argument(
        "--saliency", action="store_true", help="In the video, show what the encoder attends to."
    )
    parser.add_argument(
        "--distract", choices=get_args(DistractionLevel), help="Default: the run's."
    )
    parser.add_argument(
        "--distraction.backgrounds", dest="backgrounds", metavar="DIR", help="Default: the run's."
    )
    for name in ("domain", "task", "env"):
        parser.add_argument(f"--{name}", metavar="NAME", help="Default: the run's, if it has one.")
    parser.add_argument("--policy", choices=get_args(PolicyName), help="Default: the run's.")
    parser.add_argument(
        "--json", action="store_true", help="Print one object with returns and mean."
    )


def run(args: argparse.Namespace) -> None:
    from worldagent.envs.make import FINE_VIDEO, require_video
    from worldagent.loops.evaluate import check_episodes, evaluate
    from worldagent.runs.video import check_video_path, write_video
    from worldagent.trained import TrainedAgent

    if args.video:
        check_video_path(args.video)
    flags = {
        "domain": args.domain,
        "task": args.task,
        "env": args.env,
        "eval.episodes": args.episodes,
        "seed": args.seed,
        "eval.policy": args.policy,
        "distract": args.distract,
        "distraction.backgrounds": args.backgrounds,
    }
    given = {name: value for name, value in flags.items() if value is not None}
    agent = TrainedAgent(args.run, given)
    config = agent.config
    check_flags_act([config], labelled(given, "eval"))
    check_episodes(config.eval.episodes)
    if args.saliency and not (args.video and agent.spec.has_pixels):
        raise UserError("--saliency needs --video, and a run that learned from pixels")
    # Whatever a user's environment prints must not land among the results.
    with redirect_stdout(sys.stderr), closing(agent.make_env(FINE_VIDEO)) as env:
        if args.video:
            require_video(env, config)
        result = evaluate(
            env,
            agent.policy(),
            config.eval.episodes,
            config.seed,
            record=bool(args.video),
            own_policy_seeds=agent.own_policy_seeds or bool(given.keys() - {"eval.episodes"}),
            annotate=agent.beside_saliency if args.saliency else None,
        )
    if args.json:
        print(json.dumps({"returns": result.returns, "mean": result.mean}))
    else:
        print("returns:", " ".join(f"{each:.1f}" for each in result.returns))
        print(f"mean: {result.mean:.1f}")
    if args.video:
        write_video(args.video, result.frames, env.metadata["render_fps"])
        notify(f"Wrote {args.video}")
