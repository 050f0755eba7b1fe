"""Search for a small policy inside a trained run's world model."""

import argparse

from worldagent.cli.parser import at_least
from worldagent.cli.settings import add_flags, flag_settings
from worldagent.config.idle import check_flags_act
from worldagent.config.merge import FIELDS, Setting, validate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="A run folder, which is not changed.")
    add("--minutes", default=argparse.SUPPRESS, metavar="M", help="Wall clock. Default: 3.")
    add("--generations", type=at_least(1), metavar="N", help="A budget in place of the minutes.")
    add("--seed", default=argparse.SUPPRESS, metavar="S", help="Default: the run's.")
    own = [name for name in FIELDS if name.startswith("search.") and name != "search.source"]
    add_flags(parser, ["logdir", "threads", *own])


def run(args: argparse.Namespace) -> None:
    flags = flag_settings(args)
    if args.generations:
        flags["steps"] = Setting(args.generations, "--generations")
    check_flags_act([validate(flags)], flags)

    from worldagent.search.session import search, search_config
    from worldagent.trained import TrainedAgent

    source = TrainedAgent(args.run)
    print(search(source, search_config(source, flags), args.started))
