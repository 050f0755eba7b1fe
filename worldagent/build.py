"""From a config to networks, agent and policies: the only place that chooses between variants."""

from dataclasses import replace
from functools import partial

import torch
from torch import nn

from worldagent.agents.actor_critic import ActorCritic
from worldagent.agents.base import Agent
from worldagent.agents.imitator import Imitator
from worldagent.config.resolve import action_repeat, largest_discount
from worldagent.config.schema import Config, EncoderConfig
from worldagent.data.ranking import RankedRows
from worldagent.data.replay import Replay
from worldagent.data.sampler import BatchShape, Sampler
from worldagent.learners.club import ClubLoss, CorrelationClubLoss, EpisodeClubLoss
from worldagent.learners.imagination import Imagination
from worldagent.learners.latent_losses import NextActionLoss, PastActionLoss
from worldagent.learners.offline import CautiousImagination
from worldagent.learners.reconstruction import ReconstructionLoss
from worldagent.learners.sac import ActorObjective, Sac
from worldagent.machine.hardware import Hardware
from worldagent.models.actor import Actor
from worldagent.models.critics import TwinCritics
from worldagent.models.diffusion import DiffusionHead
from worldagent.models.encoder import Encoder, PixelEncoder, StateEncoder
from worldagent.models.heads import MixtureHead, PolicyHead
from worldagent.models.networks import HeadNetworks, ModelNetworks, Networks
from worldagent.models.palette import PaletteEncoder
from worldagent.models.patches import PatchEncoder
from worldagent.models.resnet import ResNetEncoder
from worldagent.models.reward_scale import MAX_REWARD, RewardScale
from worldagent.models.searched import SearchedHead
from worldagent.models.transition import TransitionModel
from worldagent.models.two_scales import TwoScaleModel
from worldagent.ops.augmentations import augment
from worldagent.policies.actor import ActorPolicy
from worldagent.policies.exploration import ExploringPolicy
from worldagent.policies.head import HeadPolicy
from worldagent.policies.planner import Planner
from worldagent.policies.planning import PlanningPolicy
from worldagent.seeds import derive_seed
from worldagent.types import EnvSpec, Policy, StateDict

PIXEL_ENCODERS = {
    "patches": PatchEncoder,
    "plain": PixelEncoder,
    "resnet": ResNetEncoder,
    "palette": PaletteEncoder,
}


def build_networks(config: Config, spec: EnvSpec, device: torch.device) -> Networks:
    encoder = _encoder(config, spec)
    head = _head(config, encoder.latent_size, spec.action_size)
    networks = HeadNetworks(encoder, head) if head else _model_networks(config, spec, encoder)
    networks.as_module().to(device)
    return networks


def _model_networks(config: Config, spec: EnvSpec, encoder: Encoder) -> ModelNetworks:
    latent_size, action_size = encoder.latent_size, spec.action_size
    model = TwoScaleModel if config.model.coarse_stride > 1 else TransitionModel
    max_value = MAX_REWARD / (1 - largest_discount(config))
    return ModelNetworks(
        encoder=encoder,
        transition=model(latent_size, action_size, config.model, normalised=spec.has_pixels),
        actor=Actor(latent_size, action_size, config.sac.hidden_size),
        critics=TwinCritics(latent_size + action_size, config.sac, max_value),
        reward_scale=RewardScale(),
    )


def _head(config: Config, latent_size: int, action_size: int) -> PolicyHead | None:
    imitation = config.imitation
    if config.search.source:
        return SearchedHead(latent_size, action_size, config.search)
    if imitation.head == "diffusion":
        return DiffusionHead(latent_size, action_size, config.diffusion)
    if imitation.head == "none":
        return None
    components = imitation.components if imitation.head == "mixture" else 1
    return MixtureHead(latent_size, action_size, imitation.hidden_size, components)


def _encoder(config: Config, spec: EnvSpec) -> Encoder:
    if not spec.has_pixels:
        return StateEncoder(*spec.observation_shape)
    coarse_size = config.model.coarse_size if config.model.coarse_stride > 1 else 0
    return PIXEL_ENCODERS[config.encoder.network](
        spec.observation_shape, config.encoder, config.encoder.latent_size + coarse_size
    )


def build_agent(
    config: Config, spec: EnvSpec, hardware: Hardware, initial: StateDict | None = None
) -> Agent:
    """`initial` has weights to start from, by their names under "networks" and "latent_losses"."""
    torch.manual_seed(derive_seed(config.seed, "agent"))
    networks = build_networks(config, spec, hardware.device)
    if initial:  # Before any network is copied as a target.
        networks.as_module().load_state_dict(initial["networks"], strict=False)
    objective = _objective(config, spec, networks) if isinstance(networks, ModelNetworks) else None
    latent_losses = _latent_losses(config, spec, networks.encoder.latent_size).to(hardware.device)
    if initial:
        latent_losses.load_state_dict(initial["latent_losses"], strict=False)
    if objective:
        return ActorCritic(config, objective, latent_losses, bf16=hardware.bf16)
    assert isinstance(networks, HeadNetworks)
    return Imitator(config, networks, latent_losses, bf16=hardware.bf16)


def _objective(config: Config, spec: EnvSpec, networks: ModelNetworks) -> ActorObjective:
    sac = Sac(networks, config.sac)
    if config.data:
        return CautiousImagination(sac, config, spec.action_size)
    imagines = config.imagination.enabled
    return Imagination(sac, config.imagination) if imagines else ActorObjective(sac)


def _latent_losses(config: Config, spec: EnvSpec, latent_size: int) -> nn.ModuleDict:
    losses = nn.ModuleDict()
    if spec.has_pixels:
        losses["club"] = _club_loss(config.encoder, latent_size)
        count, weight = config.pixels.stack - 1, config.encoder.past_action_weight
        sizes = (latent_size, config.encoder.hidden_size, spec.action_size)
        if count and weight:
            losses["past_action"] = PastActionLoss(*sizes, count, weight)
        if config.data and not config.imitates and config.offline.next_action_weight:
            losses["next_action"] = NextActionLoss(*sizes, config.offline.next_action_weight)
        if weight := config.encoder.reconstruction_weight:
            losses["reconstruction"] = ReconstructionLoss(latent_size, config.pixels.stack, weight)
    return losses


def _club_loss(config: EncoderConfig, latent_size: int) -> ClubLoss:
    if config.club_form == "episode":
        return EpisodeClubLoss(config.club_budget, latent_size, config.hidden_size)
    if config.club_form == "correlation":
        return CorrelationClubLoss(config.club_budget)
    return ClubLoss(config.club_budget)


def build_policy(
    config: Config, networks: Networks, hardware: Hardware, *, explore: bool
) -> Policy:
    if isinstance(networks, HeadNetworks):
        return HeadPolicy(networks)
    assert isinstance(networks, ModelNetworks)
    if (config.explore if explore else config.eval).policy == "actor":
        return ActorPolicy(networks, explore=explore)
    planner = Planner(
        networks.transition,
        networks.actor,
        networks.critics,
        config.planner,
        largest_discount(config),
    )
    return PlanningPolicy(
        networks.encode, planner, config.model.warmup, explore=explore, bf16=hardware.bf16
    )


def build_explorer(config: Config, spec: EnvSpec, networks: Networks, hardware: Hardware) -> Policy:
    inner = build_policy(config, networks, hardware, explore=True)
    # A trained agent fills replay for its first update better than random actions would.
    settings = config.explore.model_copy(update={"random_agent_steps": 0} if config.init else {})
    return ExploringPolicy(inner, settings, spec.action_size, action_repeat(config))


def build_sampler(config: Config, replay: Replay, device: torch.device) -> Sampler:
    size = config.training.batch_size
    shape = BatchShape(size, config.model.horizon, config.sac.n_step, config.model.warmup)
    if config.imitates:
        chunk = config.diffusion.chunk if config.imitation.head == "diffusion" else 1
        shape = BatchShape(size, horizon=chunk, n_step=0, warmup=0)
    paired = config.encoder.club_form != "observation"
    shape = replace(shape, paired=paired, full_horizon_share=config.model.full_horizon_share)
    seed = derive_seed(config.seed, "sampler")
    bias = config.offline.return_bias if config.data and not config.imitates else 0
    ranked = RankedRows(replay, bias) if bias else None
    return Sampler(replay, shape, seed, device, partial(augment, config=config.augment), ranked)
