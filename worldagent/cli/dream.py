"""Film the world model's open-loop predictions, and print how good they are."""

import argparse
from pathlib import Path

from worldagent.cli.parser import at_least
from worldagent.errors import notify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="A run folder or a checkpoint file.")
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


def run(args: argparse.Namespace) -> None:
    from worldagent.dreams.dream import dream
    from worldagent.runs.video import check_video_path
    from worldagent.trained import TrainedAgent

    check_video_path(args.video)
    print(
        dream(TrainedAgent(args.run), args.video, args.episodes, args.horizon, args.decoder_updates)
    )
    notify(f"Wrote {args.video}")
