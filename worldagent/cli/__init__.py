"""The command line. A command imports torch only when it runs, so that help is quick."""

import argparse
import signal
import sys
import time
from collections.abc import Sequence

from worldagent import __version__
from worldagent.cli import collect, doctor, dream, export, report, search, sweep, train
from worldagent.cli import eval as evaluate
from worldagent.cli.parser import Parser
from worldagent.errors import RunError, UserError, explaining_lack_of_memory, unknown

COMMANDS = {
    "train": train,
    "eval": evaluate,
    "dream": dream,
    "collect": collect,
    "search": search,
    "sweep": sweep,
    "report": report,
    "export": export,
    "doctor": doctor,
}


def main(arguments: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    try:
        args = _parse(list(sys.argv[1:] if arguments is None else arguments))
        args.started = started
        with explaining_lack_of_memory():
            return int(COMMANDS[args.command].run(args) or 0)
    except (UserError, RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, RunError) else 2
    except KeyboardInterrupt as stop:
        return 128 + int(getattr(stop, "signal_number", signal.SIGINT))


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser(prog="worldagent", description="Train control agents from pixels.")
    parser.add_argument("--version", action="version", version=f"worldagent {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    if arguments and not arguments[0].startswith("-") and arguments[0] not in COMMANDS:
        raise unknown("command", arguments[0], COMMANDS)
    return parser.parse_args(arguments)
