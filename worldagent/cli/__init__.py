"""The command line. A command imports torch only when it runs, so that help is quick."""

import argparse
import signal
import sys
import time
from collections.abc import Callable, Sequence

from worldagent import __version__
from worldagent.cli import doctor, making, using
from worldagent.cli.flags import Parser
from worldagent.errors import RunError, UserError, explaining_lack_of_memory, unknown

COMMANDS: dict[str, tuple[Callable[[argparse.ArgumentParser], None], Callable[..., int | None]]] = {
    "train": (making.train_arguments, making.train_command),
    "eval": (using.eval_arguments, using.eval_command),
    "dream": (using.dream_arguments, using.dream_command),
    "collect": (using.collect_arguments, using.collect_command),
    "inspect": (using.inspect_arguments, using.inspect_command),
    "search": (making.search_arguments, making.search_command),
    "sweep": (making.sweep_arguments, making.sweep_command),
    "report": (using.report_arguments, using.report_command),
    "export": (using.export_arguments, using.export_command),
    "doctor": (doctor.doctor_arguments, doctor.doctor_command),
}


def main(arguments: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    try:
        args = _parse(list(sys.argv[1:] if arguments is None else arguments))
        args.started = started
        with explaining_lack_of_memory():
            return args.perform(args) or 0
    except (UserError, RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, RunError) else 2
    except KeyboardInterrupt as stop:
        return 128 + int(getattr(stop, "signal_number", signal.SIGINT))


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser(prog="worldagent", description="Train control agents from pixels.")
    parser.add_argument("--version", action="version", version=f"worldagent {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (add_arguments, perform) in COMMANDS.items():
        command = commands.add_parser(name, help=perform.__doc__, description=perform.__doc__)
        command.set_defaults(perform=perform)
        add_arguments(command)
    if arguments and not arguments[0].startswith("-") and arguments[0] not in COMMANDS:
        raise unknown("command", arguments[0], COMMANDS)
    return parser.parse_args(arguments)
