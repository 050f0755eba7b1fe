"""The commands that use runs and data: eval, dream, collect, inspect, export and report."""

import argparse
import json
import re
import sys
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path
from typing import get_args

from tqdm import tqdm

from worldagent.cli.flags import add_flags, at_least, flag_settings
from worldagent.config.schema import DistractionLevel
from worldagent.config.settings import labelled, validate
from worldagent.errors import UserError, notify


def _add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="A run folder or a checkpoint file.")
    parser.add_argument("--weights", metavar="last|best|STEPS", help="Default: the last.")


def eval_arguments(parser: argparse.ArgumentParser) -> None:
    _add_run(parser)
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
    parser.add_argument(
        "--policy", metavar="actor|planner", help="Or module:Class. Default: the run's."
    )
    parser.add_argument(
        "--json", action="store_true", help="Print one object with returns, mean and any info."
    )
    add_flags(parser, ["env_kwargs", "env_wrappers"])


def eval_command(args: argparse.Namespace) -> None:
    """Evaluate a trained agent, and export a video."""
    from worldagent.tools.evaluate import evaluate

    changes = {name: flag.value for name, flag in flag_settings(args).items()} | {
        "eval.episodes": args.episodes,
        "eval.policy": args.policy,
        "distraction.backgrounds": args.backgrounds,
    }
    # Whatever a user's environment prints must not land among the results.
    with redirect_stdout(sys.stderr):
        result = evaluate(
            args.run, changes, video=args.video, saliency=args.saliency, weights=args.weights
        )
    if args.json:
        print(json.dumps(result))
        return
    print("returns:", " ".join(f"{each:.1f}" for each in result["returns"]))
    print(f"mean: {result['mean']:.1f}")
    for name, last in result.get("info", {}).items():
        print(f"{name}: {last:.4g} at the end, {result['info_mean'][name]:.4g} on average")


def dream_arguments(parser: argparse.ArgumentParser) -> None:
    _add_run(parser)
    parser.add_argument("--video", type=Path, required=True, metavar="FILE", help=".mp4 or .gif")
    for flag, least, default, text in [
        ("--episodes", 2, 16, "Episodes to record; a quarter are held out."),
        ("--horizon", 1, 15, "Agent steps in a dream."),
        ("--decoder-updates", 1, 1500, "More give sharper pictures."),
    ]:
        help_text = f"{text} Default: {default}."
        parser.add_argument(
            flag, type=at_least(least), default=default, metavar="N", help=help_text
        )


def dream_command(args: argparse.Namespace) -> None:
    """Film the world model's open-loop predictions, and print how good they are."""
    from worldagent.runs.video import check_video_path
    from worldagent.tools.dream import dream
    from worldagent.training.trained import TrainedAgent

    check_video_path(args.video)
    agent = TrainedAgent(args.run, weights=args.weights)
    print(dream(agent, args.video, args.episodes, args.horizon, args.decoder_updates))
    notify(f"Wrote {args.video}")


def collect_arguments(parser: argparse.ArgumentParser) -> None:
    _add_run(parser)
    add = parser.add_argument
    add("--episodes", type=at_least(1), required=True, metavar="N", help="How many to add.")
    add("--out", type=Path, required=True, metavar="DIR", help="The data set's folder.")
    add("--format", choices=("dreamer", "minari"), default="dreamer", help="Default: dreamer.")
    add("--observation", choices=["pixels"], help="Record pixels, though the run acts on states.")
    add("--policy", metavar="actor|planner|random", help="Or module:Class. Default: the run's.")
    add("--noise", type=float, default=0.0, metavar="STD", help="Added to actions. Default: 0.")
    add("--seed", type=at_least(0), metavar="S", help="Default: the run's.")


def collect_command(args: argparse.Namespace) -> None:
    """Record episodes of a trained agent, for `train --data`."""
    at_random = args.policy == "random"
    if not 0 <= args.noise <= 2:
        raise UserError(f"--noise must lie between 0 and 2, not {args.noise}")
    if at_random and args.noise:
        raise UserError("--noise has no effect on random actions; leave it out")

    from worldagent.tools.collect import Recorder, collect
    from worldagent.tools.collect_minari import collect_minari
    from worldagent.training.trained import TrainedAgent

    flags = {"seed": args.seed, "eval.policy": None if at_random else args.policy}
    given = {name: each for name, each in flags.items() if each is not None}
    agent = TrainedAgent(args.run, given, weights=args.weights)
    out = args.out.expanduser()
    agent.require_outside(out)
    with redirect_stdout(sys.stderr), ExitStack() as resources:
        recorder = Recorder(agent, resources, args.noise, at_random, args.observation)
        write = collect_minari if args.format == "minari" else collect
        episodes = resources.enter_context(closing(write(recorder, out, args.episodes)))
        returns = list(tqdm(episodes, total=args.episodes, unit="episode", disable=None))
    print(f"{len(returns)} episodes in {out}, mean return {sum(returns) / len(returns):.1f}")


def inspect_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="As for train --data.")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="A contact sheet as .png, or a .mp4 or .gif."
    )
    add_flags(parser, ["observation", "parts", "pixels.size"])


def inspect_command(args: argparse.Namespace) -> None:
    """Show what recorded episodes hold, as training would read them."""
    if args.out and (args.out.suffix.lower() not in (".png", ".mp4", ".gif") or args.out.is_dir()):
        raise UserError(f"--out must name a file that ends in .png, .mp4 or .gif, not {args.out}")
    settings = flag_settings(args) | labelled({"data": args.paths}, "inspect")
    config = validate(settings, complete=False)

    from worldagent.tools.inspect import inspect

    print(inspect(config, args.out and args.out.expanduser()))


def export_arguments(parser: argparse.ArgumentParser) -> None:
    _add_run(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx", help="The graph.")
    parser.add_argument(
        "--policy", choices=["actor"], help="Export the actor of a run that acts otherwise."
    )


def export_command(args: argparse.Namespace) -> None:
    """Write the encoder and actor as one ONNX graph."""
    if args.out.suffix.lower() != ".onnx" or args.out.is_dir():
        raise UserError(f"--out must name a file that ends in .onnx, not {args.out}")

    from worldagent.tools.export import export
    from worldagent.training.trained import TrainedAgent

    changes = {"eval.policy": args.policy} if args.policy else {}
    export(TrainedAgent(args.run, changes, weights=args.weights), args.out)
    notify(f"Wrote {args.out}")


def report_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "folders",
        nargs="+",
        metavar="[NAME=]DIR",
        help="Run folders, or folders that hold them, in the order to show them in.",
    )
    add("--out", type=Path, required=True, metavar="FILE.html", help="The page.")
    add(
        "--at",
        nargs="+",
        type=at_least(1),
        default=[],
        metavar="STEPS",
        help="Add tables at these env steps.",
    )
    add("--reference", type=Path, metavar="FILE.csv", help="Published results to overlay.")
    add(
        "--figures",
        choices=("svg", "pdf"),
        default="svg",
        help="Format of the figure files. Default: svg.",
    )
    add("--metrics", nargs="+", default=[], metavar="NAME", help="Plot these logged values too.")
    add("--baseline", metavar="NAME", help="The variant that all others are compared with.")
    add("--label", default="results", metavar="NAME", help="For LaTeX. Default: results.")


def report_command(args: argparse.Namespace) -> None:
    """Compare runs on one HTML page, with CSV, LaTeX and figures beside it."""
    from worldagent.tools.report import Options, Report
    from worldagent.tools.report.reference import read_references
    from worldagent.tools.report.runs import read_runs

    if args.out.suffix.lower() not in (".html", ".htm") or args.out.is_dir():
        raise UserError(f"--out must name a file that ends in .html, not {args.out}")
    if not re.fullmatch(r"[A-Za-z0-9:.-]+", args.label):
        raise UserError("--label takes letters, digits, colons, points and hyphens")
    references = read_references(args.reference) if args.reference else []
    notes: list[str] = []
    options = Options(args.at, args.figures, args.metrics, args.baseline, args.label)
    report = Report(read_runs(args.folders, args.metrics, notes), references, options, notes)
    folder = report.write(args.out)
    for note in report.notes:
        notify(note)
    print(f"Wrote {args.out}, and its tables and figures in {folder}")
