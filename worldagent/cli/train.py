"""Train an agent, or resume a run."""

import argparse
from pathlib import Path

from worldagent.cli.settings import add_setting_flags, file_settings, flag_settings
from worldagent.config.idle import check_flags_act
from worldagent.config.merge import validate
from worldagent.config.presets import weigh_suggestions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (--domain D --task T | --env ID | --data PATH | --resume RUN) [flags]"
    parser.add_argument("--resume", type=Path, metavar="RUN", help="Continue this run folder.")
    add_setting_flags(parser)


def run(args: argparse.Namespace) -> None:
    settings = file_settings(args.config) | flag_settings(args)
    settings = weigh_suggestions(settings, resuming=bool(args.resume))
    given = None if args.resume else validate(settings, complete=False)

    from worldagent.training import session
    from worldagent.training.settle import settle

    if given is None:
        print(session.resume(args.resume, settings, None, args.started))
    else:
        config = settle(given)
        check_flags_act([config], flag_settings(args))
        print(session.start(config, None, args.started))
