"""From a config to networks, agent, policies and sampler. Variants are chosen here."""

import dataclasses
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn

from worldagent import plugins
from worldagent.actions.beta import BetaActions
from worldagent.actions.box import BoxActions
from worldagent.actions.kind import ActionKind
from worldagent.agent.base import Agent, LatentLoss
from worldagent.agent.imagination import ImaginingAgent, NextActionLoss, OfflineAgent
from worldagent.agent.imitation import Imitator
from worldagent.agent.planner import Planner, PlanningPolicy
from worldagent.agent.policies import ActorPolicy, HeadPolicy
from worldagent.agent.update import ActorCritic, ClubLoss, PastActionLoss
from worldagent.agent.view_club import ViewClubLoss
from worldagent.config.resolve import largest_discount, shift
from worldagent.config.schema import POLICIES, AugmentConfig, Config
from worldagent.data.augmentations import augment
from worldagent.data.replay import BatchShape, RecentRows, Replay, RowDrawer, Sampler
from worldagent.data.surveys import KeptRows, RankedRows
from worldagent.data.views import TwoViewSampler
from worldagent.errors import UserError
from worldagent.machine import Hardware
from worldagent.nets.actor_critic import MAX_REWARD, Actor, TwinCritics
from worldagent.nets.diffusion import DiffusionHead
from worldagent.nets.encoders import (
    Encoder,
    ImageEncoder,
    MergingEncoder,
    PatchEncoder,
    StateEncoder,
)
from worldagent.nets.heads import MixtureHead, PolicyHead, SearchedHead
from worldagent.nets.networks import HeadNetworks, ModelNetworks, Networks
from worldagent.nets.other_encoders import (
    ImportancePoolingEncoder,
    PaletteEncoder,
    PlainEncoder,
    ResNetEncoder,
)
from worldagent.nets.transition import TransitionModel, TwoScaleModel
from worldagent.seeds import derive_seed
from worldagent.types import STATE, Batch, Policy, Spec, StateDict

IMAGE_ENCODERS: dict[str, Callable[..., ImageEncoder]] = {
    "merging": MergingEncoder,
    "patches": PatchEncoder,
    "lip": ImportancePoolingEncoder,
    "plain": PlainEncoder,
    "resnet": ResNetEncoder,
    "palette": PaletteEncoder,
}
HEADS: dict[str, Callable[..., PolicyHead]] = {
    "gaussian": MixtureHead,
    "mixture": MixtureHead,
    "diffusion": DiffusionHead,
}
# Of the windows in online training. Offline, each draws how far ahead its target lies.
FULL_HORIZON_SHARE = 0.75


def build_networks(config: Config, spec: Spec, device: torch.device) -> Networks:
    encoder = _encoder(config, spec)
    sizes = (encoder.latent_size, spec.actions.size)
    if config.search.source:
        return HeadNetworks(encoder, SearchedHead(*sizes, config)).to(device)
    if config.imitates:
        head = HEADS.get(config.imitation.head) or plugins.find(config.imitation.head, PolicyHead)
        if head is DiffusionHead:
            head = partial(DiffusionHead, state_size=sum(spec.parts.get(STATE, ())))
        return HeadNetworks(encoder, head(*sizes, config)).to(device)
    normalised = len(spec.images) == len(spec.parts) == 1
    transition = (
        TwoScaleModel(*sizes, config.model, config.pinned.coarse_size, normalised=normalised)
        if config.model.coarse_stride > 1
        else TransitionModel(*sizes, config.model, normalised=normalised)
    )
    features = transition.feature_size
    actor = Actor(features, _for_actor(config, spec.actions), config.sac.hidden_size)
    max_value = MAX_REWARD / (1 - largest_discount(config))
    critics = TwinCritics(
        features + spec.actions.size, config.sac.hidden_size, config.pinned.bins, max_value
    )
    return ModelNetworks(encoder, transition, actor, critics).to(device)


def _for_actor(config: Config, actions: ActionKind) -> ActionKind:
    if config.sac.distribution == "normal":
        return actions
    if not isinstance(actions, BoxActions):
        raise UserError(f"sac.distribution beta needs actions in a Box, not {actions}")
    return BetaActions(actions.size)


def _encoder(config: Config, spec: Spec) -> Encoder:
    network = config.encoder.network
    size = config.encoder.latent_size + config.pinned.coarse_size * (config.model.coarse_stride > 1)
    images = {
        name: (IMAGE_ENCODERS.get(network) or plugins.find(network, ImageEncoder))(
            shape, size, config
        )
        for name, shape in sorted(spec.images.items())
    }
    vectors = {
        name: StateEncoder(*shape) for name, shape in spec.parts.items() if name not in images
    }
    return Encoder(images, vectors)


def build_agent(
    config: Config, spec: Spec, hardware: Hardware, initial: StateDict | None = None
) -> Agent:
    """`initial` has weights to start from, by their names under "networks" and "latent_losses"."""
    torch.manual_seed(derive_seed(config.seed, "agent"))
    networks = build_networks(config, spec, hardware.device)
    losses = {
        name: loss(spec, networks.encoder.latent_size, config)
        for name, loss in _latent_losses(config, spec).items()
    }
    if initial:  # Before any network is copied as a target.
        networks.load_state_dict(initial["networks"], strict=False)
        nn.ModuleDict(losses).load_state_dict(initial["latent_losses"], strict=False)
    if isinstance(networks, HeadNetworks):
        return Imitator(config, networks, losses, bf16=hardware.bf16)
    assert isinstance(networks, ModelNetworks)
    online_agent = ImaginingAgent if config.imagination.enabled else ActorCritic
    agent = OfflineAgent if config.data else online_agent
    return agent(config, spec, networks, losses, bf16=hardware.bf16)


def _latent_losses(config: Config, spec: Spec) -> dict[str, Callable[..., LatentLoss]]:
    """By the name under which each is logged and saved."""
    if not spec.images:  # No gradient would reach a latent of states alone.
        return {}
    losses: dict[str, Callable[..., LatentLoss]] = {"club": ClubLoss}
    if config.second_views:
        losses["view_club"] = ViewClubLoss
    if spec.stack > 1 and config.encoder.past_action_weight:
        losses["past_action"] = PastActionLoss
    if config.data and not config.imitates and config.pinned.next_action_weight:
        losses["next_action"] = NextActionLoss
    own = {name.replace(".", "_"): plugins.find(name, LatentLoss) for name in config.encoder.losses}
    return losses | own


def build_policy(
    config: Config, spec: Spec, networks: Networks, hardware: Hardware, *, explore: bool
) -> Policy:
    name = (config.explore if explore else config.eval).policy
    if name not in POLICIES:
        return plugins.find(name, Policy)(networks, explore)  # type: ignore[type-abstract]
    if isinstance(networks, HeadNetworks):
        return HeadPolicy(networks, spec.actions)
    assert isinstance(networks, ModelNetworks)
    if name == "actor":
        return ActorPolicy(networks, explore)
    planner = Planner(
        networks.transition,
        spec.actions,
        networks.actor,
        networks.critics,
        config.planner,
        largest_discount(config),
        config.pinned,
    )
    return PlanningPolicy(networks, planner, config.model.warmup, explore, hardware.bf16)


def build_sampler(config: Config, replay: Replay, device: torch.device) -> Sampler:
    size, model = config.training.batch_size, config.model
    steps = (model.horizon, config.sac.n_step, model.warmup)
    shape = BatchShape(size, *steps, FULL_HORIZON_SHARE, model.recall, config.permutes)
    prefill = config.pinned.prefill_rows if config.replay.prefill else 0
    draw: RowDrawer | None
    draw = RecentRows(replay, config.replay.recency, prefill, config.replay.prefill_share)
    if config.imitates:
        chunk = 1 if HEADS.get(config.imitation.head) is MixtureHead else config.diffusion.chunk
        shape = BatchShape(size, horizon=chunk, n_step=0, warmup=0)
        draw = KeptRows(replay, config.imitation.held_out)
    elif config.data:
        shape = dataclasses.replace(shape, full_horizon_share=0)
        draw = RankedRows(replay, bias) if (bias := config.offline.return_bias) else None
    shape = dataclasses.replace(shape, shift_chance=config.pixels.shift_chance)
    is_plain = config.augment == AugmentConfig(overlay=config.augment.overlay)
    changes = None if is_plain else partial(augment, config=config.augment)
    arguments = (replay, shape, derive_seed(config.seed, "sampler"), device, changes, draw)
    if config.second_views:
        return TwoViewSampler(*arguments, count=config.second_views, share=config.augment.overlay)
    return Sampler(*arguments)


def blank_batch(config: Config, spec: Spec, device: torch.device) -> Batch:
    """One of a run's shapes, before there is any experience."""
    replay = Replay(spec, capacity=2, padding=shift(config))
    observation = {name: np.zeros(shape) for name, shape in spec.parts.items()}
    replay.start_episode(observation)
    replay.add(np.zeros(spec.actions.size), 0, observation, terminal=False)
    return build_sampler(config, replay, device).sample()
