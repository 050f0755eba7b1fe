"""A trained agent, rebuilt from its checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from worldagent import build, plugins
from worldagent.config.schema import Config
from worldagent.config.settings import replace
from worldagent.data.on_disk import new_replay, store_of
from worldagent.data.replay import Replay
from worldagent.data.surveys import recent_windows
from worldagent.envs.environments import Environments
from worldagent.envs.gymnasium_envs import EnvFunction
from worldagent.envs.make import announce_import, make_environments
from worldagent.errors import UserError
from worldagent.machine import choose_hardware
from worldagent.nets.inspection import saliency_picture
from worldagent.nets.networks import ModelNetworks
from worldagent.runs import checkpoint
from worldagent.runs.folder import RunFolder
from worldagent.types import Observation, Picture, Policy, StateDict


class TrainedAgent:
    """On the CPU, wherever it was trained. Only `make_environments` touches a simulator.

    Unless it `may_import`, the modules of any classes that the run names must be imported already.
    """

    def __init__(
        self,
        run: str | Path,
        changes: Mapping[str, Any] | None = None,
        *,
        weights: str | int | None = None,
        may_import: bool = True,
    ) -> None:
        self.run = run
        self.folder = RunFolder.holding(Path(run))
        saved = checkpoint.load(
            Path(run) if weights is None else self.folder.weights_named(weights)
        )
        self.spec = saved.spec
        self._recent = saved.recent
        self.own_policy_seeds = saved.own_policy_seeds
        if weights is not None and self._recent is None:  # Then the run's replay stands in.
            saved = saved._replace(training=checkpoint.load(self.folder.checkpoint).training)
        self._replay_rows: int = saved.training["replay_rows"] if saved.training else 0
        self.config: Config = replace(saved.config, {"device": "cpu", **(changes or {})})
        self._may_import = may_import
        self._import(self.config.encoder.network, self.config.imitation.head)
        self.hardware = choose_hardware(self.config)
        # Initialising weights must not move the caller's random generator.
        with torch.random.fork_rng(devices=[]):
            self.networks = build.build_networks(self.config, self.spec, self.hardware.device)
        try:
            self.networks.eval().requires_grad_(False).load_state_dict(saved.networks)
        except RuntimeError, TypeError:
            raise UserError(
                f"the weights in {run} do not fit the config stored with them"
            ) from None

    def _import(self, *classes: str) -> None:
        if self._may_import:
            plugins.import_classes(classes)

    def policy(self, *, explore: bool = False) -> Policy:
        self._import((self.config.explore if explore else self.config.eval).policy)
        return build.build_policy(
            self.config, self.spec, self.networks, self.hardware, explore=explore
        )

    def read_replay(self) -> Replay | None:
        if not (self._replay_rows and any(self.folder.replay.glob("*.npz"))):
            return None
        replay = new_replay(
            self.config, self.spec, min(self.config.replay.capacity, self._replay_rows)
        )
        store_of(self.folder.replay, replay).load(self._replay_rows)
        return replay

    def recent(self) -> StateDict | None:
        """Encoded windows of experience: the checkpoint's, or else some from replay."""
        if self._recent is None and (replay := self.read_replay()):
            return recent_windows(
                replay, self.networks.encoder.encode, offline=bool(self.config.data)
            )
        return self._recent

    def beside_saliency(self, frame: np.ndarray, obs: Observation) -> np.ndarray:
        """A video's frame, and to its right what the encoder attends to in each image of `obs`."""
        pictures = [
            saliency_picture(
                self.networks.encoder.by_name[name], torch.tensor(obs[name]), len(frame)
            )
            for name in self.spec.images
        ]
        return np.hstack([np.broadcast_to(frame, (*frame.shape[:2], 3)), *pictures])

    def require_outside(self, output: Path) -> None:
        inside = output.expanduser().resolve().is_relative_to(self.folder.path.resolve())
        if inside and self.folder.config.exists():
            raise UserError(
                f"{output} lies inside the run {self.folder.path}; choose another place"
            )

    def require_model(self) -> ModelNetworks:
        if reason := self.config.why_no_model:
            raise UserError(f"{self.run} has no world model: {reason}")
        assert isinstance(self.networks, ModelNetworks)
        return self.networks

    def make_environments(
        self,
        video: Picture,
        env_fn: EnvFunction | None = None,
        *,
        count: int = 1,
        held_out: bool = True,
    ) -> Environments:
        config = self.config
        if config.data and not (config.domain or config.env or env_fn):
            raise UserError(
                f"{self.run} learned from data and names no environment; "
                "give --domain and --task, or --env, to train or to eval"
            )
        if not (config.domain or config.env or env_fn):
            raise UserError(
                f"{self.run} was trained on an env_fn; pass it to worldagent.evaluate or make_env"
            )
        announce_import(config)
        envs = make_environments(config, count, env_fn, video, held_out=held_out)
        if envs.spec != self.spec:
            envs.close()
            raise UserError(
                f"{self.run} was trained on {self.spec}, but the environment has {envs.spec}"
            )
        return envs
