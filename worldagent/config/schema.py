"""Every setting, with its default and its help text."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, ModelWrapValidatorHandler, ValidationInfo, model_validator

from worldagent.config.fields import (
    Count,
    CountOrZero,
    Fraction,
    FractionSchedule,
    Horizon,
    OneOrMany,
    PathText,
    Section,
    Weight,
    Whole,
    Width,
    schedule_within,
)
from worldagent.config.inherited import INHERITED
from worldagent.config.schedule import Schedule, extremes

PolicyName = Literal["actor", "planner"]
SearchedPolicy = Literal["ensemble", "mean", "best"]
DistractionLevel = Literal["none", "easy", "medium", "hard"]
DistractionKind = Literal["camera", "colour", "background"]
MIN_FRAME_SIZE = 16
MIN_CAPACITY = 256
COMPLETE = "complete"  # The validation context of a config that leaves nothing to its sources.
KINDS = get_args(DistractionKind)
Stride = Annotated[int, Field(ge=1, le=3), Whole]


class PixelsConfig(Section):
    size: Annotated[int, Field(ge=MIN_FRAME_SIZE, le=256), Whole] = 32
    """Side of the square frame that the agent sees."""
    stack: Annotated[int, Field(ge=1, le=16), Whole] = 3
    """Frames in an observation."""
    shift: Annotated[int, Field(ge=0, le=16), Whole] = 1
    """Largest random shift of a training observation, in pixels."""
    rendering: Literal["fast", "stock"] = "fast"
    """dm_control's picture: plain and quick, or as shipped."""
    supersample: Annotated[int, Field(ge=1, le=4), Whole] = 2
    """dm_control renders this many times larger, and the frame is averaged down."""
    render_size: Annotated[int, Field(ge=MIN_FRAME_SIZE, le=1024), Whole] | None = None
    """Side at which dm_control renders, in place of size times supersample."""
    camera: CountOrZero | None = None
    """dm_control's camera. Unset: from the protocol."""
    zoom: Annotated[float, Field(ge=0.25, le=4)] | None = None
    """Magnification of that camera. Unset: from the protocol."""
    source: str = "auto"
    """A Gymnasium env's pixels: auto, render, or a key of its Dict observation."""


class DistractionConfig(Section):
    kinds: Annotated[tuple[DistractionKind, ...], Field(min_length=1), OneOrMany] = KINDS
    """Which of the three `distract` switches on."""
    dynamic: bool = True
    """They move at each step. Otherwise they are drawn once an episode."""
    backgrounds: PathText | None = None
    """A folder of videos or of image sequences. Unset: built-in, procedural clips."""


class AugmentConfig(Section):
    crop: Annotated[float, Field(ge=0, le=0.9)] = 0.0
    """Largest share of the side that is cut away, before the rest is enlarged."""
    translate: Annotated[int, Field(ge=0, le=64), Whole] = 0
    """Largest move over a black ground, in pixels. pixels.shift repeats the edge instead."""
    rotation: Annotated[float, Field(ge=0, le=180)] = 0.0
    """Largest rotation, in degrees."""
    intensity: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """Std of a random factor on the brightness."""
    quadrant_shuffle: Fraction = 0.0
    """Chance that a stack's four quadrants are shuffled."""


class ReplayConfig(Section):
    capacity: Annotated[int, Field(ge=MIN_CAPACITY, le=2**40), Whole] = 250_000
    """Agent steps kept."""
    prefill: PathText | None = None
    """Recorded episodes with which an online run's replay starts."""


class TrainingConfig(Section):
    batch_size: Annotated[int, Field(ge=2, le=16384), Whole] = 96
    """Windows in an update."""
    update_every: Count = 6
    """Agent steps between updates."""
    min_update_gap: Count = 1
    """Fewest env steps between updates. It bounds the cost of tasks with a short action repeat."""
    learning_rate: FractionSchedule = "exponential(1.5e-3, 5e-4, 4e5)"
    """Adam's rate. Takes a schedule."""
    tau: Fraction = 0.03
    """Share by which the averaged encoder and critics follow at each update."""


class ExploreConfig(Section):
    random_agent_steps: CountOrZero = 1000
    """Agent steps of random actions, before the first update."""
    policy: PolicyName = "actor"
    """What collects experience."""
    noise: Annotated[Schedule, schedule_within(0, 2)] = 0.0
    """Std of Gaussian noise added to collected actions. Takes a schedule."""


class EncoderConfig(Section):
    network: Literal["patches", "plain", "resnet", "palette"] = "patches"
    """patches: 4 x 4 patches and one convolution, the fastest. plain: convolutions, by `strides`.
    resnet: residual blocks with GroupNorm, as many as the frame's size needs. palette: patches of a
    learned score for each pixel's colour, for busy backgrounds."""
    channels: Width = 32
    """Channels of each convolution."""
    strides: Annotated[tuple[Stride, ...], Field(max_length=16), OneOrMany] = (2, 1)
    """Of the plain network's 3 x 3 convolutions, after a 4 x 4 with stride 2. Given without a
    network, they choose that one."""
    whole_frame: bool = True
    """Pad a frame whose side does not suit the network. False in runs that were stored without."""
    hidden_size: Width = 256
    """Width of the layer after the convolutions."""
    latent_size: Width = 64
    """Size of the latent."""
    club_weight: FractionSchedule = 1e-6
    """Weight of the CLUB bound. Takes a schedule."""
    club_form: Literal["observation", "episode", "correlation"] = "observation"
    """CLUB bounds what the latent shares with the observation, or with a distant latent of its
    episode: by a fitted network (episode), or by their correlation (try a weight of 3e-3)."""
    club_budget: Weight | None = None
    """Nats to which the bound is held, by a weight that tunes itself from club_weight."""
    past_action_weight: Weight = 3.0
    """Weight of predicting the actions between the stacked frames."""
    reconstruction_weight: Weight = 0.0
    """Weight of reconstructing small frames from the latent. Try 3."""
    critic_gradient: Fraction = 0.3
    """Share of the critics' gradient that reaches the encoder."""

    @model_validator(mode="before")
    @classmethod
    def _strides_choose_plain(cls, given: Any) -> Any:
        has_strides = isinstance(given, dict) and "strides" in given
        return {"network": "plain"} | given if has_strides else given


class ModelConfig(Section):
    weight: Weight = 1.0
    """Weight of the transition losses. At 0 the model is not trained."""
    reward_weight: Weight = 5.0
    """Weight of the reward's error among the transition losses."""
    hidden_size: Width = 128
    """Width of the layers around the GRU."""
    memory_size: Width = 128
    """Width of the GRU."""
    horizon: Horizon = 3
    """Longest open-loop prediction in training, in agent steps."""
    full_horizon_share: Fraction = 0.75
    """Share of the targets that lie the whole horizon ahead. The others lie a random 1 to `horizon`
    steps ahead. The critics' targets follow, up to sac.n_step."""
    warmup: Annotated[int, Field(ge=0, le=32), Whole] = 0
    """Real steps that the GRU reads before it predicts."""
    coarse_stride: Horizon = 1
    """Agent steps in one step of a second, coarse model. At 1 there is none."""
    coarse_size: Width = 32
    """Size that the coarse level adds to the latent."""


class SacConfig(Section):
    hidden_size: Width = 256
    """Width of the actor and of each critic."""
    bins: Annotated[int, Field(ge=16, le=1024), Whole] = 96
    """Bins of the critics' value distribution."""
    discount: Annotated[Schedule, schedule_within(0, 0.9999)] | None = None
    """Per agent step. Unset: from the protocol and the action repeat. Takes a schedule."""
    n_step: Horizon = 3
    """Longest run of real rewards in a critic's target."""
    actor_every: Count = 2
    """Updates between the actor's updates."""
    initial_temperature: Annotated[float, Field(gt=0)] = 0.01
    """Entropy weight at the start."""
    target_entropy: Annotated[Schedule, schedule_within(-10, 0.69)] = -1.0
    """Per action dimension. Takes a schedule."""


class ImaginationConfig(Section):
    weight: FractionSchedule = 0.0
    """Share of imagined rollouts in the actor's objective; 0.5 if only the section's other settings
    are given. Takes a schedule."""
    horizon: Horizon = 3
    """Agent steps in a rollout."""
    trace_decay: Fraction = 0.95
    """The lambda of the lambda-returns."""

    @model_validator(mode="before")
    @classmethod
    def _switch_on_when_set(cls, given: Any) -> Any:
        return {"weight": 0.5} | given if isinstance(given, dict) and given else given

    @property
    def enabled(self) -> bool:
        return extremes(self.weight)[1] > 0


class OfflineConfig(Section):
    heads: Annotated[int, Field(ge=2, le=64), Whole] = 7
    """Prediction heads in the ensemble."""
    penalty: Weight = 5.0
    """Imagined reward lost per unit of the heads' disagreement. The reward scale is 4."""
    cloning_weight: Weight = 0.15
    """Weight of the actor's squared distance from the recorded actions, before the tanh."""
    next_action_weight: Weight = 3.0
    """Weight of predicting the recorded action from the latent, which trains the encoder."""
    return_bias: Annotated[float, Field(ge=0, le=100)] = 6.0
    """The best episode is drawn e to this power times as often as the worst."""


class ImitationConfig(Section):
    head: Literal["none", "gaussian", "mixture", "diffusion"] = "none"
    """Copy the recorded actions with this head, and train no model, actor or critics."""
    hidden_size: Width = 256
    """Width of the gaussian and mixture heads."""
    components: Annotated[int, Field(ge=2, le=64), Whole] = 5
    """Gaussians in the mixture."""


class DiffusionConfig(Section):
    chunk: Horizon = 4
    """Actions that are predicted together."""
    execute: Horizon = 1
    """Actions of a chunk that are taken before the next is drawn."""
    channels: Annotated[tuple[Width, ...], Field(min_length=1, max_length=6), OneOrMany] = (64, 64)
    """Of each level of the U-Net. Each level after the first halves the chunk's length."""
    sampling_steps: Horizon = 3
    """Denoising steps for one chunk."""


class PlannerConfig(Section):
    horizon: Horizon = 3
    """Agent steps in a plan."""
    samples: Width = 48
    """Plans drawn from the Gaussian in each round."""
    actor_samples: Width = 16
    """Plans drawn from the actor."""
    elites: Width = 12
    """Best plans, to which the Gaussian is refitted."""
    rounds: Horizon = 2
    """Refits per action."""
    initial_std: Annotated[float, Field(gt=0, le=2)] = 0.2
    """Of the Gaussian, which starts at the mean of the actor's plans."""


class SearchConfig(Section):
    source: str | None = None
    """The run whose encoder, model and critics were searched in."""
    scorer: Literal["model", "environment"] = "model"
    """What scores candidates."""
    policy: SearchedPolicy = "ensemble"
    """What acts: the hypernetwork's ensemble, the distribution's mean, or the best elite."""
    population: Width | None = None
    """Candidates in a generation. Unset: 256 in the model, 24 in the environment."""
    elite_share: Annotated[float, Field(gt=0, le=1)] = 0.25
    """Share of a generation that are its elites."""
    memory: Horizon = 2
    """Generations whose elites count as recent."""
    best_share: Annotated[float, Field(ge=0, le=0.9)] = 0.01
    """Share of the all-time best among the elites that the distribution is fitted to."""
    min_std: FractionSchedule = "exponential(0.7, 0.15, 6000)"
    """Of each weight in the distribution, which starts at 1. Takes a schedule, in generations."""
    horizon: Horizon = 1
    """Agent steps in a rollout of the model."""
    starts: Annotated[int, Field(ge=1, le=1024), Whole] = 4
    """Replay states from which a generation is rolled out."""
    features: Width = 24
    """Principal components of the latent that a candidate reads."""
    hidden_size: Annotated[int, Field(ge=2, le=256), Whole] = 16
    """Width of a candidate's one hidden layer."""


class EvalConfig(Section):
    every: Count = 50_000
    """Env steps between evaluations."""
    episodes: Count = 10
    """Episodes in an evaluation."""
    policy: PolicyName = "actor"
    """What acts in evaluations and in `worldagent.load`."""
    video: bool = True
    """Record each evaluation's first episode."""


class LogConfig(Section):
    every: Count = 2000
    """Env steps between rows of losses."""


class CheckpointConfig(Section):
    every: Count = 10_000
    """Env steps between checkpoints."""
    keep_at: tuple[Count, ...] = ()
    """Env steps at which to keep a copy of the weights, in weights/."""


class RuntimeConfig(Section):
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """Of the update's matrix products. auto: bf16 where the hardware has it."""
    compile: bool = True
    """Compile the update."""


class Config(Section):
    """The settings of a run. Sections take dicts: `Config(sac={"discount": 0.95})`.

    With `init`, `data` or `replay.prefill`, a setting that is left to them is None until training
    starts. So the values alone say what was chosen, and equal configs give one run.
    """

    domain: str | None = None
    """dm_control domain, such as cheetah."""
    task: str | None = None
    """dm_control task, such as run."""
    env: str | None = None
    """Gymnasium ID, or module:ID."""
    data: PathText | None = None
    """Recorded episodes to learn from offline. Steps and schedules then count updates."""
    init: PathText | None = None
    """A trained run whose weights this one starts from."""
    observation: Literal["pixels", "state"] = "pixels"
    """What the agent sees."""
    distract: DistractionLevel = "none"
    """Visual distractions, on dm_control tasks."""
    protocol: Literal["tuned", "published"] = "tuned"
    """dm_control's action repeats, cameras and discounts: ours, or the literature's."""
    action_repeat: Annotated[int, Field(ge=1, le=1000), Whole] | None = None
    """Env steps per agent step. Unset: from the protocol, and 1 for Gymnasium envs."""
    time_limit: Count = 10_000
    """Env steps after which an episode is cut, if the env has not ended it."""
    steps: Count | None = None
    """Budget in env steps. With neither budget: 500,000, or offline 5,000 updates."""
    minutes: Annotated[float, Field(gt=0)] | None = None
    """Budget in wall-clock minutes, start-up included."""
    seed: CountOrZero = 0
    """Seed of everything random."""
    logdir: Path | None = Field(default=None, exclude=True)
    """The run's own folder. Unset: a new one under logs/."""
    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
    threads: Annotated[int, Field(ge=1, le=1024), Whole] | None = None
    """CPU threads in all. Unset: one per core, up to 8."""

    pixels: PixelsConfig = PixelsConfig()
    distraction: DistractionConfig = DistractionConfig()
    augment: AugmentConfig = AugmentConfig()
    replay: ReplayConfig = ReplayConfig()
    training: TrainingConfig = TrainingConfig()
    explore: ExploreConfig = ExploreConfig()
    encoder: EncoderConfig = EncoderConfig()
    model: ModelConfig = ModelConfig()
    sac: SacConfig = SacConfig()
    imagination: ImaginationConfig = ImaginationConfig()
    offline: OfflineConfig = OfflineConfig()
    imitation: ImitationConfig = ImitationConfig()
    diffusion: DiffusionConfig = DiffusionConfig()
    planner: PlannerConfig = PlannerConfig()
    search: SearchConfig = SearchConfig()
    eval: EvalConfig = EvalConfig()
    log: LogConfig = LogConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    runtime: RuntimeConfig = RuntimeConfig()

    @property
    def imitates(self) -> bool:
        return self.imitation.head not in ("none", None)

    @property
    def why_no_model(self) -> str | None:
        if self.search.source:
            return "a search keeps only the encoder and its policy"
        if self.imitates:
            return f"imitation.head is {self.imitation.head}"
        return "model.weight is 0" if self.model.weight == 0 else None

    @model_validator(mode="after")
    def _check_agreement(self) -> Self:
        if self.env and (self.domain or self.task):
            raise ValueError("give either domain and task, or env, not both")
        if self.distract != "none" and not (self.domain and self.observation == "pixels"):
            raise ValueError("distract needs the pixels of a dm_control task")
        if self.sac.n_step > self.model.horizon:
            raise ValueError("sac.n_step must not exceed model.horizon")
        if self.model.coarse_stride > self.model.horizon:
            raise ValueError("model.coarse_stride must not exceed model.horizon")
        if (form := self.encoder.club_form) != "observation" and self.training.batch_size % 2:
            raise ValueError(f"encoder.club_form {form} needs an even training.batch_size")
        if self.encoder.club_budget is not None and extremes(self.encoder.club_weight)[1] == 0:
            raise ValueError("encoder.club_budget needs an encoder.club_weight above 0 to tune")
        if self.planner.elites > self.planner.samples:
            raise ValueError("planner.elites must not exceed planner.samples")
        if self.imitates and not self.data:
            raise ValueError("imitation.head needs recorded episodes: give data")
        if self.data and self.replay.prefill:
            raise ValueError(
                "give data to learn offline or replay.prefill to go on online, not both"
            )
        if self.diffusion.execute > self.diffusion.chunk:
            raise ValueError("diffusion.execute must not exceed diffusion.chunk")
        if self.why_no_model and "planner" in (self.explore.policy, self.eval.policy):
            raise ValueError(f"the planner needs a world model, but {self.why_no_model}")
        if self.model.weight == 0 and self.imagination.enabled:
            raise ValueError(
                "model.weight 0 leaves no world model: set imagination.weight to 0 too"
            )
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _leave_to_sources(
        cls, given: Any, build: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        if info.context == COMPLETE or not isinstance(given, dict):
            return build(given)
        unset: set[str] = set()
        config = build(_without_unset(given, unset))
        if config.init or config.data or config.replay.prefill:
            vars(config).update(_with_unset(config, unset))
        return config


def _without_unset(given: dict[str, Any], unset: set[str], prefix: str = "") -> dict[str, Any]:
    """Moves the names of inherited settings that are None to `unset`."""
    kept: dict[str, Any] = {}
    for name, value in given.items():
        if isinstance(value, dict | Section):
            kept[name] = _without_unset(dict(value), unset, f"{prefix}{name}.")
        elif value is None and f"{prefix}{name}".startswith(INHERITED):
            unset.add(prefix + name)
            if prefix + name == "imagination.weight":  # Left out, its neighbours would set it.
                kept[name] = 0
        else:
            kept[name] = value
    return kept


def _with_unset(section: Section, unset: set[str], prefix: str = "") -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for name, value in section:
        left_out = name not in section.model_fields_set or prefix + name in unset
        if isinstance(value, Section):
            changes[name] = value.model_copy(update=_with_unset(value, unset, f"{name}."))
        elif left_out and (prefix + name).startswith(INHERITED):
            changes[name] = None
    return changes
