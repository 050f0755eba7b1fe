"""argparse with short errors, and a flag for every setting, which is validated as in a file."""

import argparse
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

from worldagent.config import migrate
from worldagent.config.load import preset_names
from worldagent.config.settings import FIELDS, SETTINGS, Setting, Settings
from worldagent.errors import UserError, unknown

# What most people need, which --help shows first.
COMMON = (
    "domain", "task", "env", "data", "init", "observation",
    "distract", "steps", "minutes", "seed", "logdir", "envs",
)  # fmt: skip
PATH_LISTS = ("data", "replay.prefill")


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
            migrate.refuse_if_removed(flags[0].lstrip("-").replace("-", "_"), flags[0])
            raise unknown("flag", flags[0], self._option_string_actions)
        return parsed, extra


def at_least(minimum: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        value = int(text) if text.isdigit() else float(text)
        if not (value >= minimum and float(value).is_integer()):
            raise argparse.ArgumentTypeError(f"expected a whole number of at least {minimum}")
        return int(value)

    return whole_number


def add_setting_flags(parser: argparse.ArgumentParser, leave_out: Collection[str] = ()) -> None:
    parser.add_argument(
        "--config", action="append", default=[], type=Path, metavar="FILE",
        help="YAML settings. May be repeated: later files win, and flags win over all. "
        f"Presets work by name: {', '.join(preset_names())}.",
    )  # fmt: skip
    parser.add_argument(
        "--demonstrations", nargs="*", metavar="PATH",
        help="Train online, with these episodes, or else those of --data, as replay.prefill.",
    )  # fmt: skip
    add_flags(
        parser,
        [
            name
            for name in dict.fromkeys([*COMMON, *SETTINGS])
            if name not in leave_out and not name.startswith("search.")
        ],
    )


def add_flags(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
    titles = {
        name: "most used" if name in COMMON else name.rpartition(".")[0] or "run" for name in names
    }
    groups = {title: parser.add_argument_group(title) for title in dict.fromkeys(titles.values())}
    for name in names:
        field = FIELDS[name]
        groups[titles[name]].add_argument(
            flag_of(name),
            *([f"--{name.replace('_', '.')}"] if name.startswith("env_") else []),
            dest=name,
            default=argparse.SUPPRESS,
            nargs="+" if name in PATH_LISTS else "*" if isinstance(field.default, tuple) else None,
            metavar=_metavar(field),
            help=f"{field.description}{_default_text(field.default)}",
        )


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _default_text(default: object) -> str:
    if default in (None, ()):
        return ""
    return f" Default: {' '.join(map(str, default)) if isinstance(default, tuple) else default}."


def _metavar(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return "|".join(get_args(field.annotation))
    return "true|false" if field.annotation is bool else "X"


def flag_settings(args: argparse.Namespace) -> Settings:
    settings = {
        name: Setting(typed_value(_one_path(name, value)), flag_of(name))
        for name, value in vars(args).items()
        if name in FIELDS
    }
    if (paths := getattr(args, "demonstrations", None)) is not None:
        if "replay.prefill" in settings or bool(paths) == ("data" in settings):
            raise UserError("--demonstrations takes its episodes once: after it, or from --data")
        settings["replay.prefill"] = Setting(
            paths or settings.pop("data").value, "--demonstrations"
        )
    return settings


def _one_path(name: str, value: Any) -> Any:
    return value[0] if name in PATH_LISTS and len(value) == 1 else value


def typed_value(text: Any) -> Any:
    """`null` unsets a setting, as in a file."""
    return None if text == "null" else text
