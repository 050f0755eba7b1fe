"""Write the encoder and actor as one ONNX graph."""

import argparse
from pathlib import Path

from worldagent.errors import UserError, notify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="A run folder or a checkpoint file.")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx", help="The graph.")
    parser.add_argument(
        "--policy", choices=["actor"], help="Export the actor of a run that acts otherwise."
    )


def run(args: argparse.Namespace) -> None:
    if args.out.suffix.lower() != ".onnx" or args.out.is_dir():
        raise UserError(f"--out must name a file that ends in .onnx, not {args.out}")

    from worldagent.export import export
    from worldagent.trained import TrainedAgent

    export(TrainedAgent(args.run, {"eval.policy": args.policy} if args.policy else {}), args.out)
    notify(f"Wrote {args.out}")
