"""A flag for every setting. Flags pass through the same validation as config files."""

import argparse
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from worldagent.config.merge import FIELDS, Setting, Settings
from worldagent.config.presets import preset_names, read_file_or_preset


def add_setting_flags(parser: argparse.ArgumentParser, leave_out: Collection[str] = ()) -> None:
    parser.add_argument(
        "--config", action="append", default=[], type=Path, metavar="FILE",
        help="YAML settings. May be repeated: later files win, and flags win over all. "
        f"Presets work by name: {', '.join(preset_names())}.",
    )  # fmt: skip
    add_flags(parser, [n for n in FIELDS if n not in leave_out and not n.startswith("search.")])


def add_flags(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
    titles = dict.fromkeys(name.rpartition(".")[0] for name in names)
    groups = {title: parser.add_argument_group(title or "run") for title in titles}
    for name in names:
        field = FIELDS[name]
        groups[name.rpartition(".")[0]].add_argument(
            flag_of(name),
            dest=name,
            default=argparse.SUPPRESS,
            nargs="*" if isinstance(field.default, tuple) else None,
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


def file_settings(paths: list[Path]) -> Settings:
    return {name: each for path in paths for name, each in read_file_or_preset(path).items()}


def flag_settings(args: argparse.Namespace) -> Settings:
    return {
        name: Setting(typed_value(value), flag_of(name))
        for name, value in vars(args).items()
        if name in FIELDS
    }


def typed_value(text: Any) -> Any:
    """`null` unsets a setting, as in a file."""
    return None if text == "null" else text
