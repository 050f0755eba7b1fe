"""From a config to networks, agent and policies: the only place that chooses between variants."""

from functools import partial

import torch
from torch import nn

from worldagent.agent import Agent
from worldagent.config.resolve import action_repeat, discount
from worldagent.config.schedule import extremes
from worldagent.config.schema import Config
from worldagent.data.replay import Replay
from worldagent.data.sampler import BatchShape, Sampler
from worldagent.learners.imagination import Imagination
from worldagent.learners.latent_losses import ClubLoss, PastActionLoss
from worldagent.learners.sac import ActorObjective, Sac
from worldagent.machine.hardware import Hardware
from worldagent.models.actor import Actor
from worldagent.models.critics import TwinCritics
from worldagent.models.encoder import Encoder, PixelEncoder, StateEncoder
from worldagent.models.networks import Networks
from worldagent.models.resnet import ResNetEncoder
from worldagent.models.reward_scale import MAX_REWARD, RewardScale
from worldagent.models.transition import TransitionModel
from worldagent.models.two_scales import TwoScaleModel
from worldagent.ops.augmentations import augment
from worldagent.policies.actor import ActorPolicy
from worldagent.policies.exploration import ExploringPolicy
from worldagent.policies.planner import Planner
from worldagent.policies.planning import PlanningPolicy
from worldagent.seeds import derive_seed
from worldagent.types import EnvSpec, Policy

PIXEL_ENCODERS = {"plain": PixelEncoder, "resnet": ResNetEncoder}


def build_networks(config: Config, spec: EnvSpec, device: torch.device) -> Networks:
    encoder = _encoder(config, spec)
    latent_size, action_size = encoder.latent_size, spec.action_size
    model = TwoScaleModel if config.model.coarse_stride > 1 else TransitionModel
    max_value = MAX_REWARD / (1 - extremes(discount(config))[1])
    networks = Networks(
        encoder=encoder,
        transition=model(latent_size, action_size, config.model, normalised=spec.has_pixels),
        actor=Actor(latent_size, action_size, config.sac.hidden_size),
        critics=TwinCritics(latent_size + action_size, config.sac, max_value),
        reward_scale=RewardScale(spec.reward_bound),
    )
    networks.as_module().to(device)
    return networks


def _encoder(config: Config, spec: EnvSpec) -> Encoder:
    if not spec.has_pixels:
        return StateEncoder(*spec.observation_shape)
    coarse_size = config.model.coarse_size if config.model.coarse_stride > 1 else 0
    return PIXEL_ENCODERS[config.encoder.network](
        spec.observation_shape, config.encoder, config.encoder.latent_size + coarse_size
    )


def build_agent(config: Config, spec: EnvSpec, hardware: Hardware) -> Agent:
    torch.manual_seed(derive_seed(config.seed, "agent"))
    networks = build_networks(config, spec, hardware.device)
    sac = Sac(networks, config.sac)
    imagines = config.imagination.enabled
    objective = Imagination(sac, config.imagination) if imagines else ActorObjective(sac)
    latent_losses = _latent_losses(config, spec, networks.encoder.latent_size).to(hardware.device)
    return Agent(config, objective, latent_losses, bf16=hardware.bf16)


def _latent_losses(config: Config, spec: EnvSpec, latent_size: int) -> nn.ModuleDict:
    losses = nn.ModuleDict()
    if spec.has_pixels:
        losses["club"] = ClubLoss()
        count, weight = config.pixels.stack - 1, config.encoder.past_action_weight
        if count and weight:
            sizes = (latent_size, config.encoder.hidden_size, spec.action_size)
            losses["past_action"] = PastActionLoss(*sizes, count, weight)
    return losses


def build_policy(
    config: Config, networks: Networks, hardware: Hardware, *, explore: bool
) -> Policy:
    if (config.explore if explore else config.eval).policy == "actor":
        return ActorPolicy(networks, explore=explore)
    final_discount = extremes(discount(config))[1]
    planner = Planner(
        networks.transition, networks.actor, networks.critics, config.planner, final_discount
    )
    return PlanningPolicy(
        networks.encode, planner, config.model.warmup, explore=explore, bf16=hardware.bf16
    )


def build_explorer(config: Config, spec: EnvSpec, networks: Networks, hardware: Hardware) -> Policy:
    inner = build_policy(config, networks, hardware, explore=True)
    return ExploringPolicy(inner, config.explore, spec.action_size, action_repeat(config))


def build_sampler(config: Config, replay: Replay, device: torch.device) -> Sampler:
    shape = BatchShape(
        config.training.batch_size, config.model.horizon, config.sac.n_step, config.model.warmup
    )
    seed = derive_seed(config.seed, "sampler")
    return Sampler(replay, shape, seed, device, partial(augment, config=config.augment))
