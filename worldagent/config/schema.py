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
    KeywordArguments,
    OneOrMany,
    Paths,
    PathText,
    Section,
    Weight,
    Whole,
    Width,
    WrapperName,
    built_in_or_own,
    inherited,
    schedule_within,
    with_unset,
    without_unset,
)
from worldagent.config.schedule import Schedule, extremes

# The names by which an environment's `info` says that an episode has succeeded.
SUCCESS = ("is_success", "success")
POLICIES = ("actor", "planner")
PolicyName = Annotated[str, built_in_or_own(*POLICIES)]
EncoderName = Annotated[
    str, built_in_or_own("merging", "patches", "lip", "plain", "resnet", "palette")
]
HeadName = Annotated[str, built_in_or_own("none", "gaussian", "mixture", "diffusion")]
NetworkName = Literal["encoder", "transition", "actor", "critics", "head"]
SearchedPolicy = Literal["ensemble", "mean", "best"]
DistractionLevel = Literal["none", "easy", "medium", "hard"]
DistractionKind = Literal["camera", "colour", "background"]
MIN_FRAME_SIZE = 16
MIN_CAPACITY = 256
MIN_ROWS_PER_ENV = 50  # The longest stack and warm-up fit, with a step after them.
COMPLETE = "complete"  # The validation context of a config that leaves nothing to its sources.
KINDS = get_args(DistractionKind)
Stride = Annotated[int, Field(ge=1, le=3), Whole]


class PixelsConfig(Section):
    size: Annotated[int, Field(ge=MIN_FRAME_SIZE, le=256), Whole] = 32
    """Side of the square frame that the agent sees."""
    stack: Annotated[int, Field(ge=1, le=16), Whole] = 3
    """Frames in an observation."""
    shift: Annotated[int, Field(ge=0, le=16), Whole] | None = None
    """Largest random shift of a training observation, in pixels. Unset: 1, but 0 when training in
    a Gymnasium env."""
    shift_chance: Fraction = 0.2
    """That a stack draws a shift; offline 1. The others keep their fine positions."""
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
    """A Gymnasium env's pixels. auto: its observation's images or, with none, render. With render
    or the name of one image, the agent sees only that and any `parts`."""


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
    overlay: Annotated[float, Field(ge=0, le=0.9)] = 0.0
    """Largest share of a random picture in a second view. A third of each batch is then the second
    view of another third."""


class ReplayConfig(Section):
    capacity: Annotated[int, Field(ge=MIN_CAPACITY, le=2**40), Whole] = 250_000
    """Agent steps kept, over all environments."""
    recency: Annotated[float, Field(ge=0, le=16)] = 3.0
    """A step's chance of being drawn grows with its place in replay, to this power."""
    prefill: Paths | None = None
    """Recorded episodes, such as demonstrations, with which an online run's replay starts."""
    prefill_share: Fraction = 0.25
    """Share of each batch that is drawn from them alone, for as long as replay holds them."""


class TrainingConfig(Section):
    batch_size: Annotated[int, Field(ge=2, le=16384), Whole] = 192
    """Windows in an update."""
    update_every: Count = 8
    """Agent steps between updates, over all environments."""
    min_update_gap: Count = 1
    """Fewest env steps between updates. It bounds the cost of tasks with a short action repeat."""
    critic_updates: Annotated[int, Field(ge=1, le=16), Whole] = 2
    """Steps of the critics in an update, on recent latents; offline 1."""
    optimiser: Literal["soap", "adam"] = "soap"
    """soap: Adam in the eigenbasis of each layer's gradients, with weight decay. Or plain adam."""
    learning_rate: Annotated[Schedule, schedule_within(0, 1, by_updates=True)] = (
        "decay(5e-3, 1e-4, 3e4)"
    )
    """The optimiser's rate. Takes a schedule; decay(start, end, n) is linear over n updates."""
    tau: Fraction = 0.05
    """Share by which the averaged networks follow at each step. The actor's is always 0.01."""


class ExploreConfig(Section):
    random_agent_steps: CountOrZero | None = None
    """Agent steps of random actions, before the first update. Unset: 1,000 on dm_control, and
    otherwise from the episodes' length."""
    restart_after: Annotated[Schedule, schedule_within(1, 1000)] = "linear(250, 1000, 5e5)"
    """Under dm_control's tuned protocol, seven environments in ten begin a new episode after these
    env steps. At 1000 all episodes are whole. Takes a schedule."""
    policy: PolicyName = "actor"
    """What collects experience: actor, planner or module:Class."""
    noise: Annotated[Schedule, schedule_within(0, 2)] = 0.0
    """Std of Gaussian noise added to collected actions. Takes a schedule."""


class EncoderConfig(Section):
    network: EncoderName = "merging"
    """merging: 4 x 4 patches that are joined 2 x 2, the fastest. patches: those patches and one
    convolution. lip: those patches and local importance pooling. plain: convolutions, by `strides`.
    resnet: residual blocks with GroupNorm, as many as the frame's size needs. palette: patches of a
    learned score for each pixel's colour, for busy backgrounds. Or module:Class."""
    channels: Width = 32
    """Channels of each convolution."""
    strides: Annotated[tuple[Stride, ...], Field(max_length=16), OneOrMany] = (2, 1)
    """Of the plain network's 3 x 3 convolutions, after a 4 x 4 with stride 2."""
    hidden_size: Width = 128
    """Width of the layer after the convolutions."""
    latent_size: Width = 64
    """Size of the latent."""
    club_weight: FractionSchedule = 1e-7
    """Weight of the CLUB bound. Takes a schedule."""
    view_club_weight: FractionSchedule = "linear(0, 3e-4, 2.5e5)"
    """Weight of the CLUB bound between the two views of augment.overlay. Takes a schedule."""
    past_action_weight: Weight = 3.0
    """Weight of predicting the actions between the stacked frames."""
    critic_gradient: Fraction = 1.0
    """Share of the critics' gradient that reaches the encoder."""
    losses: Annotated[tuple[Annotated[str, built_in_or_own()], ...], OneOrMany] = ()
    """Your own losses on the latent, each as module:Class."""


class ModelConfig(Section):
    weight: Weight = 5.0
    """Weight of the transition losses; offline 1. At 0 the model is not trained."""
    hidden_size: Width = 96
    """Width of the layers around the GRU."""
    memory_size: Width = 64
    """Width of the GRU."""
    horizon: Horizon = 3
    """Longest open-loop prediction in training, in agent steps."""
    warmup: Annotated[int, Field(ge=0, le=32), Whole] = 0
    """Real steps that the GRU reads before it predicts."""
    coarse_stride: Horizon = 1
    """Agent steps in one step of a second, coarse model. At 1 there is none."""
    recall: Annotated[int, Field(ge=0, le=128), Whole] = 0
    """Agent steps over which the GRU learns to remember. It is then carried through the episode,
    and actor and critics read it. At 0 they read the latent alone."""
    contrastive_weight: Weight = 0.0
    """Weight of telling each window's prediction from those of the other windows."""
    permuted: bool = False
    """That loss compares whole trajectories, and also with two of their steps swapped."""


class SacConfig(Section):
    hidden_size: Width = 128
    """Width of the actor and of each critic."""
    batch_size: Annotated[int, Field(ge=2, le=16384), Whole] = 96
    """Latents in a step of the actor, up to training.batch_size. The critics take twice as many."""
    discount: Annotated[Schedule, schedule_within(0, 0.9999)] | None = None
    """Per agent step. Unset: from the protocol or the episodes' length. Takes a schedule."""
    n_step: Horizon = 3
    """Longest run of real rewards in a critic's target."""
    target_entropy: Annotated[Schedule, schedule_within(-10, 0.69)] = -1.0
    """Per action dimension. Discrete actions keep the share exp(this) / 2 of their largest
    entropy. Takes a schedule."""
    distribution: Literal["normal", "beta"] = "normal"
    """The actor's, over actions in a Box: a squashed normal, or a Beta."""


class ImaginationConfig(Section):
    weight: FractionSchedule = 0.0
    """Share of imagined rollouts in the actor's objective; offline 0.5. Takes a schedule."""
    horizon: Horizon = 3
    """Agent steps in a rollout."""

    @property
    def enabled(self) -> bool:
        return extremes(self.weight)[1] > 0


class OfflineConfig(Section):
    penalty: Weight = 5.0
    """Imagined reward lost per unit of the heads' disagreement. The reward scale is 4."""
    cloning_weight: Weight = 0.15
    """Weight of the actor's squared distance from the recorded actions, before the tanh."""
    return_bias: Annotated[float, Field(ge=0, le=100)] = 6.0
    """The best episode is drawn e to this power times as often as the worst."""


class ImitationConfig(Section):
    head: HeadName = "none"
    """Copy the recorded actions, and train no model, actor or critics: gaussian, mixture, diffusion
    or module:Class."""
    held_out: Annotated[float, Field(ge=0, le=0.5)] = 0.05
    """Share of the episodes that are not learned from, on which the actions' error is logged."""


class DiffusionConfig(Section):
    chunk: Horizon = 4
    """Actions that are predicted together."""
    execute: Horizon = 1
    """Actions of a chunk that are taken before the next is drawn."""
    channels: Annotated[tuple[Width, ...], Field(min_length=1, max_length=6), OneOrMany] = (64, 64)
    """Of each level of the U-Net. Each level after the first halves the chunk's length."""


class PlannerConfig(Section):
    horizon: Horizon = 3
    """Agent steps in a plan."""
    samples: Width = 48
    """Plans drawn from the Gaussian in each round."""


class SearchConfig(Section):
    source: str | None = None
    """The run whose encoder, model and critics were searched in."""
    scorer: Literal["model", "environment"] = "model"
    """What scores candidates."""
    policy: SearchedPolicy = "ensemble"
    """What acts: the hypernetwork's ensemble, the distribution's mean, or the best elite."""
    population: Width | None = None
    """Candidates in a generation. Unset: 256 in the model, 24 in the environment."""
    min_std: FractionSchedule = "exponential(0.7, 0.15, 6000)"
    """Of each weight in the distribution, which starts at 1. Takes a schedule, in generations."""
    horizon: Horizon = 1
    """Agent steps in a rollout of the model."""
    adversarial_weight: Weight = 0.0
    """Weight of the hypernetwork's passing a discriminator that knows the elites' weights."""


class TransferConfig(Section):
    load: Annotated[tuple[NetworkName, ...], OneOrMany] = ()
    """The networks to take from `init`: encoder, transition, actor, critics or head. Unset: all
    that both runs have."""
    freeze: Annotated[tuple[NetworkName, ...], OneOrMany] = ()
    """The networks that do not learn."""


class EvalConfig(Section):
    every: Count | None = None
    """Env steps between evaluations. Unset: 50,000 on dm_control, and otherwise a tenth of the
    default budget."""
    episodes: Count = 10
    """Episodes in an evaluation."""
    seed: CountOrZero = 0
    """Seed of those episodes, so that runs of any `seed` are judged on the same ones."""
    policy: PolicyName = "actor"
    """What acts in evaluations and in `worldagent.load`: actor, planner or module:Class."""
    video: bool = True
    """Record each evaluation's first episode."""
    same_env: bool = False
    """Make no second instance of a Gymnasium env, and evaluate between the training episodes."""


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


class PinnedConfig(Section):
    """Values that are not settings. A run stores them so that it will always act as it did."""

    whole_frame: bool = True
    """Pad a frame whose side does not suit the encoder, which would else miss its last pixels."""
    one_part: bool = False
    """Read one image or else the state, as format 1 did, and scale images by their widest range."""
    episode_steps: Count | None = None
    """Of a Gymnasium env that is trained in, as found at the start. Defaults follow from it."""
    steps_per_second: Annotated[float, Field(gt=0)] | None = None
    """Of such an env, if it simulates time."""
    action_bounds: tuple[float, ...] = ()
    """What -1 and 1 stand for where recorded actions set that: all the lows, then the highs."""
    prefill_rows: CountOrZero = 0
    """Replay's first rows, which hold replay.prefill."""
    bins: Annotated[int, Field(ge=16, le=1024), Whole] = 96
    """Bins of the critics' value distribution."""
    coarse_size: Width = 32
    """Size that a coarse model adds to the latent."""
    ensemble_heads: Annotated[int, Field(ge=2, le=64), Whole] = 7
    """Prediction heads in the offline agent's ensemble."""
    next_action_weight: Weight = 3.0
    """Offline, the weight of predicting the recorded action. At 0 there is no network for it."""
    head_size: Width = 256
    """Width of the gaussian and mixture heads."""
    head_components: Annotated[int, Field(ge=2, le=64), Whole] = 5
    """Gaussians in the mixture."""
    head_denoising_steps: Horizon = 5
    """Of the diffusion head, for one chunk."""
    head_anchored: bool = True
    """The diffusion head draws only what a linear fit from the state leaves of a chunk."""
    planner_actor_samples: Width = 16
    """Plans drawn from the actor."""
    planner_elites: Width = 12
    """Best plans, to which the Gaussian is refitted."""
    planner_rounds: Horizon = 2
    """Refits per action."""
    planner_initial_std: Annotated[float, Field(gt=0, le=2)] = 0.2
    """Of the Gaussian, which starts at the mean of the actor's plans."""
    search_features: Width = 24
    """Principal components of the latent that a searched policy reads."""
    search_hidden_size: Annotated[int, Field(ge=2, le=256), Whole] = 16
    """Width of a searched policy's one hidden layer."""
    changes: tuple[str, ...] = ()
    """Learning settings that resumes changed, with their former values and the step."""
    removed: tuple[str, ...] = ()
    """Settings that the run began with and that no longer exist, with their values."""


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
    """Gymnasium ID, or module:ID. Without a version, the newest."""
    env_kwargs: KeywordArguments = None
    """Arguments for the env's constructor, such as '{"continuous": true}'."""
    env_wrappers: Annotated[tuple[WrapperName, ...], OneOrMany] = ()
    """Gymnasium wrappers, innermost first, each as module:Class or 'module:Class {key: 1}'."""
    env_workers: bool = False
    """Step each of several Gymnasium envs in a process of its own. For slow ones."""
    parts: Annotated[tuple[str, ...], OneOrMany] = ()
    """Entries of a Dict or Tuple observation to learn from, such as robot.joints. Unset: all."""
    data: Paths | None = None
    """Recorded episodes to learn from offline: paths or Minari IDs. Steps and schedules then count
    updates."""
    init: PathText | None = None
    """A trained run whose weights this one starts from."""
    observation: Literal["pixels", "state"] = "pixels"
    """What the agent sees."""
    distract: DistractionLevel = "none"
    """Visual distractions, on dm_control tasks."""
    protocol: Literal["tuned", "published"] = "tuned"
    """dm_control's action repeats, cameras and discounts: ours, or the literature's."""
    action_repeat: Annotated[int, Field(ge=1, le=1000), Whole] | None = None
    """Env steps per agent step. Unset: from the protocol, or from a Gymnasium env's pace."""
    envs: Annotated[int, Field(ge=1, le=256), Whole] | None = None
    """Environments that are stepped side by side. Unset: 10 for dm_control, and otherwise 1."""
    time_limit: Count = 10_000
    """Env steps after which an episode is cut, if the env has not ended it."""
    steps: Count | None = None
    """Budget in env steps. With neither budget: those of 30,000 updates on dm_control, and else
    from the episodes' length; offline 5,000 updates."""
    minutes: Annotated[float, Field(gt=0)] | None = None
    """Budget in wall-clock minutes, start-up included."""
    seed: CountOrZero = 0
    """Seed of everything random in training."""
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
    transfer: TransferConfig = TransferConfig()
    eval: EvalConfig = EvalConfig()
    log: LogConfig = LogConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    runtime: RuntimeConfig = RuntimeConfig()
    pinned: PinnedConfig = PinnedConfig()

    @property
    def recorded(self) -> str | tuple[str, ...] | None:
        return self.data or self.replay.prefill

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

    @property
    def permutes(self) -> bool:
        return self.model.permuted and self.model.contrastive_weight > 0 and self.model.horizon > 1

    @property
    def remembers(self) -> bool:
        return bool(self.model.recall) and not self.imitates

    @property
    def second_views(self) -> int:
        """A batch's last rows, which repeat its first under an overlay."""
        return max(1, self.training.batch_size // 3) if self._overlays else 0

    @property
    def _overlays(self) -> bool:
        return bool(self.augment.overlay) and self.observation != "state"

    @model_validator(mode="after")
    def _check_agreement(self) -> Self:
        if self.env and (self.domain or self.task):
            raise ValueError("give either domain and task, or env, not both")
        if self.domain and (self.env_kwargs or self.env_wrappers or self.parts):
            raise ValueError("env_kwargs, env_wrappers and parts are for Gymnasium envs")
        if self.distract != "none" and not (self.domain and self.observation == "pixels"):
            raise ValueError("distract needs the pixels of a dm_control task")
        if self.sac.n_step > self.model.horizon:
            raise ValueError("sac.n_step must not exceed model.horizon")
        if self.model.coarse_stride > self.model.horizon:
            raise ValueError("model.coarse_stride must not exceed model.horizon")
        if not self.data and self.replay.capacity < MIN_ROWS_PER_ENV * (self.envs or 1):
            raise ValueError(f"replay.capacity must be at least {MIN_ROWS_PER_ENV} times envs")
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

    @model_validator(mode="after")
    def _check_recall(self) -> Self:
        model = self.model
        if self.remembers and (model.warmup or model.coarse_stride > 1 or not model.weight):
            raise ValueError(
                "model.recall does not go with model.warmup, model.coarse_stride or model.weight 0"
            )
        if self.remembers and self._overlays:
            raise ValueError("model.recall does not go with augment.overlay")
        if model.recall == 1:
            raise ValueError("model.recall must be 0, or 2 or more: one step has no past")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _leave_to_sources(
        cls, given: Any, build: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        if info.context == COMPLETE or not isinstance(given, dict):
            return build(given)
        unset: set[str] = set()
        config = build(without_unset(given, unset))
        if config.init or config.recorded:
            vars(config).update(with_unset(config, unset, inherited(bool(config.init))))
        return config
