"""The settings that a run's sources may decide: `init`, `data` and `replay.prefill`.

Each is a dotted name, or the start of several.
"""

# Offline, intervals and schedules count updates.
OFFLINE_DEFAULTS = {
    "eval.every": 2500,
    "log.every": 100,
    "checkpoint.every": 1000,
    "training.learning_rate": "exponential(1.5e-3, 2e-4, 5e3)",
    "imagination.weight": 0.5,
    "model.full_horizon_share": 0.0,
}
PREFILL_DEFAULTS = {"explore.random_agent_steps": 0}
# What the shapes and meanings of weights depend on.
NETWORK_SETTINGS = (
    "observation", "pixels.size", "pixels.stack", "encoder.network", "encoder.channels",
    "encoder.strides", "encoder.whole_frame", "encoder.hidden_size", "encoder.latent_size",
    "model.hidden_size", "model.memory_size", "model.horizon", "model.warmup", "model.coarse_",
    "sac.hidden_size", "sac.bins", "sac.discount", "sac.n_step",
)  # fmt: skip
HEAD_SETTINGS = ("imitation.", "diffusion.")
TASK_SETTINGS = ("domain", "task", "protocol", "action_repeat", "time_limit", "pixels.", "distract")
INHERITED = (
    *OFFLINE_DEFAULTS, *PREFILL_DEFAULTS, *NETWORK_SETTINGS, *HEAD_SETTINGS, *TASK_SETTINGS,
)  # fmt: skip
