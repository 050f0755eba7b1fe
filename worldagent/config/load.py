"""Config files and presets. Scalars stay text until the schema reads them, so `1e-4` works."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from worldagent.config import migrate
from worldagent.config.schema import Config
from worldagent.config.settings import SECTIONS, Setting, Settings
from worldagent.errors import UserError, first_line, unknown
from worldagent.files import read_text

_PACKAGE = Path(__file__).parents[1]
# A wheel has the checkout's configs/ inside the package.
PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "configs"
MAX_BYTES = 64 * 1024
MAX_DEPTH = 8


def preset_names() -> list[str]:
    return sorted(
        path.relative_to(PRESETS).with_suffix("").as_posix() for path in PRESETS.rglob("*.yaml")
    )


def locate(given: Path) -> Path:
    """A file, or else the preset of that name."""
    if given.suffix or (given.exists() and not given.is_dir()):
        return given
    if given.as_posix() not in preset_names():
        raise unknown("config file or preset", str(given), preset_names())
    return PRESETS / f"{given}.yaml"


def dump_config(config: Config) -> str:
    stored = {"format_version": migrate.VERSION} | config.model_dump(mode="json")
    return yaml.safe_dump(stored, sort_keys=False)


def read_configs(given: Iterable[Path]) -> Settings:
    """Files or presets, of which later ones win."""
    return {name: each for path in given for name, each in read_config(locate(path)).items()}


def read_config(path: Path) -> Settings:
    # Text pasted from a web page brings no-break spaces.
    root = _parse(read_text(path, MAX_BYTES).replace("\xa0", " "), path)
    if root is None or _is_null(root):
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise UserError(f"{_place(path, root)}: expected lines of the form `key: value`")
    settings: Settings = {}
    for name, setting in _entries(root, path):
        if name in settings:
            raise UserError(f"{setting.origin}: {name} is given twice")
        settings[name] = setting
    version, origin = settings.pop("format_version", Setting(migrate.VERSION, ""))
    if migrate.is_current("config", version, origin):
        return settings
    values = migrate.config({name: each.value for name, each in settings.items()})
    return {
        name: Setting(value, settings[name].origin if name in settings else str(path))
        for name, value in values.items()
    }


def _parse(text: str, path: Path) -> yaml.Node | None:
    try:
        # Composing recurses, so the depth is checked first, on the flat stream of events.
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise UserError(f"{_place(path, event)}: nested more than {MAX_DEPTH} deep")
        root: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = str(error.problem)
        reason = "a tab; YAML needs spaces" if "'\\t'" in problem else problem
        raise UserError(f"{path}, line {line}: {reason}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path}: {first_line(error)}") from None
    return root


def _entries(node: yaml.Node, path: Path, prefix: str = "") -> Iterator[tuple[str, Setting]]:
    seen = set()
    for key, value in node.value:
        origin = _place(path, key)
        if not isinstance(key, yaml.ScalarNode):
            raise UserError(f"{origin}: a key must be a name")
        name = prefix + key.value.replace("-", "_").replace("env.", "env_")
        if name in seen:
            raise UserError(f"{origin}: {name} is given twice")
        seen.add(name)
        if name == "env_kwargs" and isinstance(value, yaml.MappingNode):
            yield name, Setting(yaml.serialize(value), origin)
        elif name not in SECTIONS:
            yield name, Setting(_value(value, f"{origin}: {name}"), origin)
        elif isinstance(value, yaml.MappingNode):
            yield from _entries(value, path, f"{name}.")
        elif not _is_null(value):
            raise UserError(f"{origin}: {name} is a section; indent its settings below it")


def _value(node: yaml.Node, label: str) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return None if _is_null(node) else node.value
    if isinstance(node, yaml.MappingNode):
        return {}  # No other setting takes a mapping; the schema says what is wrong with this key.
    if not all(isinstance(item, yaml.ScalarNode) for item in node.value):
        raise UserError(f"{label} holds a nested list or mapping")
    return [item.value for item in node.value]


def _is_null(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def _place(path: Path, item: yaml.Node | yaml.Event) -> str:
    return f"{path}, line {item.start_mark.line + 1}" if item.start_mark else str(path)
