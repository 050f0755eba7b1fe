"""The checkpoint file: tensors and plain values, so that loading it runs no code."""

import io
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch

from worldagent.actions import kind_from_stored, stored_kind
from worldagent.config import migrate
from worldagent.config.schema import Config
from worldagent.config.settings import flatten, labelled, validate
from worldagent.errors import RunError, UserError
from worldagent.files import write_atomically
from worldagent.runs.folder import RunFolder
from worldagent.types import Spec, StateDict

FORMAT = "worldagent-checkpoint"


class Checkpoint(NamedTuple):
    config: Config
    spec: Spec
    env_steps: int
    networks: StateDict
    training: StateDict | None  # all else that a resume needs; None in a copy of the weights
    recent: StateDict | None = None  # encoded windows, on which the model's noise is calibrated
    own_policy_seeds: bool = True  # False: its logged evaluation gave the policy the env's seeds


def save(path: Path, checkpoint: Checkpoint) -> None:
    for name, weights in checkpoint.networks.items():
        if not weights.isfinite().all():
            raise RunError(f"not finite: the weights {name}")
    contents = {"format": FORMAT, "format_version": migrate.VERSION} | checkpoint._asdict()
    contents |= {
        "config": checkpoint.config.model_dump(mode="json"),
        "spec": asdict(checkpoint.spec) | {"actions": stored_kind(checkpoint.spec.actions)},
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
    try:
        is_current = migrate.is_current("checkpoint", contents.get("format_version"), path)
        contents["config"] = flatten(contents["config"])
        if not is_current:
            contents = migrate.checkpoint(contents)
        config = validate(labelled(contents["config"], str(path)))
        spec = Spec(**contents["spec"] | {"actions": kind_from_stored(contents["spec"]["actions"])})
        return Checkpoint(config, spec, *(contents[name] for name in Checkpoint._fields[2:]))
    except (LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is an incomplete checkpoint: {error}") from None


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
