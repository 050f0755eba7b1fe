"""Settings as flat mappings of dotted names, and their validation into a Config."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from worldagent.config import migrate
from worldagent.config.schema import COMPLETE, Config
from worldagent.errors import UserError, unknown


class Setting(NamedTuple):
    value: Any
    origin: str  # where the user wrote it, for error messages


Settings = dict[str, Setting]


def _walk(section: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _walk(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


FIELDS = dict(_walk(Config))
SETTINGS = [name for name in FIELDS if not name.startswith("pinned.")]
SECTIONS = {name.partition(".")[0] for name in FIELDS if "." in name}


def flatten(nested: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{name}": inner for name, inner in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def values_of(config: Config) -> dict[str, Any]:
    """Every stored setting by its dotted name."""
    return flatten(config.model_dump(mode="json"))


def given_values(config: Config) -> dict[str, Any]:
    return {name: value for name, value in values_of(config).items() if value is not None}


def labelled(values: Mapping[str, Any], origin: str) -> Settings:
    return {name: Setting(value, origin) for name, value in values.items()}


def validate(settings: Settings, base: Config | None = None, *, complete: bool = True) -> Config:
    """`base`, or the defaults, with `settings` laid over it.

    A config that is not `complete` leaves to its sources what they may decide.
    """
    if base is not None:
        settings = labelled(values_of(base) | {"logdir": base.logdir}, "config") | settings
    nested: dict[str, Any] = {}
    for name, (value, origin) in settings.items():
        if name not in FIELDS:
            migrate.refuse_if_removed(name, origin)
            raise UserError(
                f"{origin}: {unknown('setting', name, {*SETTINGS, *SECTIONS} - {name})}"
            )
        section, _, field = name.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[field] = value
    try:
        return Config.model_validate(nested, context=COMPLETE if complete else None)
    except ValidationError as error:
        raise _explain(error, settings) from None


def replace(config: Config, values: Mapping[str, Any]) -> Config:
    return validate(labelled(values, "setting"), config)


def _explain(error: ValidationError, settings: Settings) -> UserError:
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ")
    path = [str(part) for part in problem["loc"]]
    for name in (".".join(path[:2]), ".".join(path[:1])):
        if name in settings:
            value, origin = settings[name]
            return UserError(f"{origin}: {name} is {value!r:.60}: {reason[0].lower()}{reason[1:]}")
    origins = {each.origin for name, each in settings.items() if name in reason}
    return UserError(f"{reason} (see {'; '.join(sorted(origins))})" if origins else reason)


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    before, after = values_of(old), values_of(new)
    return {name: (before[name], after[name]) for name in before if before[name] != after[name]}
