"""The checkpoint file: tensors and plain values, so that loading it runs no code."""

import io
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch

from worldagent.atomic import write_atomically
from worldagent.config.former import FORMER_DEFAULTS
from worldagent.config.merge import flatten, labelled, validate
from worldagent.config.schema import Config
from worldagent.errors import RunError, UserError
from worldagent.runs.folder import RunFolder
from worldagent.types import EnvSpec, StateDict

FORMAT = "worldagent-checkpoint"
FORMAT_VERSION = 1


class Checkpoint(NamedTuple):
    config: Config
    spec: EnvSpec
    env_steps: int
    networks: StateDict
    training: StateDict | None  # all else that a resume needs; None in a copy of the weights
    recent: StateDict | None = None  # encoded windows, on which the model's noise is calibrated
    own_policy_seeds: bool = True  # False: its logged evaluation gave the policy the env's seeds


def save(path: Path, checkpoint: Checkpoint) -> None:
    for name, weights in checkpoint.networks.items():
        if not weights.isfinite().all():
            raise RunError(f"not finite: the weights {name}")
    contents = {"format": FORMAT, "format_version": FORMAT_VERSION} | checkpoint._asdict()
    contents |= {
        "config": checkpoint.config.model_dump(mode="json"),
        "spec": asdict(checkpoint.spec),
    }
    # Through memory, because torch.save hides a full disk behind an unrelated error.
    buffer = io.BytesIO()
    torch.save(contents, buffer)
    with write_atomically(path) as file:
        file.write(buffer.getbuffer())


def load(run: Path) -> Checkpoint:
    """From a run folder or a checkpoint file."""
    folder = RunFolder(run)
    path = folder.checkpoint if folder.path.is_dir() else folder.path
    contents = _read(path)
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise UserError(f"{path} is not a worldagent checkpoint")
    if (version := contents.get("format_version")) != FORMAT_VERSION:
        raise UserError(
            f"{path} has checkpoint format {version}, and this worldagent reads format "
            f"{FORMAT_VERSION}; upgrade worldagent"
        )
    try:
        _add_std_floors(contents)
        return Checkpoint(
            validate(labelled(FORMER_DEFAULTS | flatten(contents["config"]), str(path))),
            EnvSpec(**contents["spec"]),
            contents["env_steps"],
            contents["networks"],
            contents["training"],
            contents.get("recent"),
            contents.get("own_policy_seeds", False),
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is an incomplete checkpoint: {error}") from None


def _add_std_floors(entries: StateDict) -> None:
    """Every copy of a state encoder that was stored without its floor had 1e-6."""
    for name, entry in list(entries.items()):
        if isinstance(entry, dict):
            _add_std_floors(entry)
        elif str(name).endswith(".variance"):
            entries.setdefault(name.removesuffix("variance") + "std_floor", torch.tensor(1e-6))


def _read(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"there is no checkpoint at {path}")
    try:
        # torch.load does not verify the archive's checksums.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is None:
                return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise UserError(f"cannot read {path}: permission denied") from None
    except Exception:  # A damaged file can raise nearly anything.
        pass
    raise UserError(f"{path} is damaged or is not a worldagent checkpoint")
