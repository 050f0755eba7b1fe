"""Users' own classes, which settings name as `module:Class`.

Finding one imports nothing, so opening a stranger's checkpoint runs none of their code.
"""

import importlib
import os
import sys
from collections.abc import Callable, Iterable

from worldagent.config.schema import Config
from worldagent.errors import UserError, first_line, notify


def find[Base](name: str, base: type[Base]) -> Callable[..., Base]:
    """The class of that name, in a module that is already imported."""
    module, _, attribute = name.partition(":")
    if module not in sys.modules:
        raise UserError(f"this run uses {name}: import {module} first, if you trust it")
    found = vars(sys.modules[module]).get(attribute)
    if not (isinstance(found, type) and issubclass(found, base)):
        package = base.__module__.partition(".")[0]
        raise UserError(f"{name} is not a subclass of {package}.{base.__name__}")
    return found


def learned_classes(config: Config) -> list[str]:
    """The names of those that an update calls, built in or not."""
    return [config.encoder.network, config.imitation.head, *config.encoder.losses]


def modules_of(names: Iterable[str]) -> list[str]:
    return sorted({name.partition(":")[0] for name in names if ":" in name})


def import_classes(names: Iterable[str]) -> None:
    for module in modules_of(names):
        if module not in sys.modules:
            announce(module)
            import_module(module)


def announce(module: str) -> None:
    """Call before importing what a stored run names, as its author may not be the user."""
    notify(f"Importing the module {module!r}, which this run names.")


def import_module(module: str) -> None:
    # The installed command, unlike `python train.py`, does not search the working directory.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        importlib.import_module(module)
    except (ImportError, TypeError) as error:
        raise UserError(f"cannot import {module}: {first_line(error)}") from None
