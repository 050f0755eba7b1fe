"""argparse, with errors that are short and suggest the nearest flag."""

import argparse
import re
from collections.abc import Callable
from typing import Any, NoReturn

from worldagent.errors import UserError, unknown


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its start.
        super().__init__(allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1e-3 is a value

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see {self.prog} --help)")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Flags may be written with underscores, as the settings are."""
        spelled = [
            re.sub(r"^--[^=]+", lambda flag: flag[0].replace("_", "-"), word) for word in args
        ]
        parsed, extra = super().parse_known_args(spelled, namespace)
        if flags := [word.partition("=")[0] for word in extra if word.startswith("-")]:
            raise unknown("flag", flags[0], self._option_string_actions)
        return parsed, extra


def at_least(minimum: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        value = int(text) if text.isdigit() else float(text)
        if not (value >= minimum and float(value).is_integer()):
            raise argparse.ArgumentTypeError(f"expected a whole number of at least {minimum}")
        return int(value)

    return whole_number
