"""Train control agents from pixels. The names in `__all__` are public; all else is internal."""

from typing import TYPE_CHECKING, Any

from worldagent.config.schema import Config

if TYPE_CHECKING:
    from worldagent.agent.base import LatentLoss
    from worldagent.api import evaluate, load, load_model, make_env, metrics, resume, train
    from worldagent.nets.encoders import ImageEncoder
    from worldagent.nets.heads import PolicyHead
    from worldagent.types import Policy

__version__ = "0.1.0"
__all__ = [
    "Config",
    "ImageEncoder",
    "LatentLoss",
    "Policy",
    "PolicyHead",
    "evaluate",
    "load",
    "load_model",
    "make_env",
    "metrics",
    "resume",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import torch only when it is needed."""
    if name not in __all__:
        raise AttributeError(f"module 'worldagent' has no attribute {name!r}")

    from worldagent import api

    return getattr(api, name)
