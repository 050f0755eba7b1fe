"""Config files. Scalars stay text until the schema reads them, so `1e-4` is a number."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from worldagent.config.former import FORMER_DEFAULTS
from worldagent.config.merge import SECTIONS, Setting, Settings, labelled
from worldagent.config.schema import Config
from worldagent.errors import UserError, first_line
from worldagent.text import read_text

FORMAT_VERSION = 1
MAX_BYTES = 64 * 1024
MAX_DEPTH = 8
# The first and last key of a run's own config, which tell it from a file of overrides.
_STORED_KEYS = {"format_version", "runtime.compile"}


def dump(config: Config) -> str:
    stored = {"format_version": FORMAT_VERSION} | config.model_dump(mode="json")
    return yaml.safe_dump(stored, sort_keys=False)


def read(path: Path) -> Settings:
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
    if settings.keys() >= _STORED_KEYS:
        settings = labelled(FORMER_DEFAULTS, str(path)) | settings
    version, origin, _ = settings.pop("format_version", Setting(FORMAT_VERSION, ""))
    if str(version) != str(FORMAT_VERSION):
        raise UserError(
            f"{origin}: config format {version} is unknown to this worldagent, which reads "
            f"format {FORMAT_VERSION}; upgrade worldagent"
        )
    return settings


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
        name = prefix + key.value.replace("-", "_")
        if name in seen:
            raise UserError(f"{origin}: {name} is given twice")
        seen.add(name)
        if name not in SECTIONS:
            yield name, Setting(_value(value, f"{origin}: {name}"), origin)
        elif isinstance(value, yaml.MappingNode):
            yield from _entries(value, path, f"{name}.")
        elif not _is_null(value):
            raise UserError(f"{origin}: {name} is a section; indent its settings below it")


def _value(node: yaml.Node, label: str) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return None if _is_null(node) else node.value
    if isinstance(node, yaml.MappingNode):
        return {}  # No setting takes a mapping; the schema says what is wrong with this key.
    if not all(isinstance(item, yaml.ScalarNode) for item in node.value):
        raise UserError(f"{label} holds a nested list or mapping")
    return [item.value for item in node.value]


def _is_null(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def _place(path: Path, item: yaml.Node | yaml.Event) -> str:
    return f"{path}, line {item.start_mark.line + 1}" if item.start_mark else str(path)
