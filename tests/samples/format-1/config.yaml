format_version: 1
domain: null
task: null
env: toys:Dot-v0
observation: pixels
action_repeat: 1
time_limit: 10000
steps: 70
minutes: null
seed: 0
device: auto
threads: 1
pixels:
  size: 16
  stack: 3
  shift: 1
  rendering: fast
  supersample: 2
  camera: null
  source: auto
replay:
  capacity: 256
training:
  batch_size: 16
  update_every: 4
  learning_rate: exponential(1.5e-3, 5e-4, 4e5)
  tau: 0.03
explore:
  random_agent_steps: 50
  policy: actor
  noise: 0.0
encoder:
  channels: 4
  hidden_size: 8
  latent_size: 4
  club_weight: 1.0e-06
  past_action_weight: 3.0
  critic_gradient: 0.3
model:
  weight: 1.0
  reward_weight: 5.0
  hidden_size: 8
  memory_size: 4
  horizon: 3
  warmup: 0
  coarse_stride: 1
  coarse_size: 32
sac:
  hidden_size: 8
  bins: 16
  discount: 0.99
  n_step: 3
  actor_every: 2
  initial_temperature: 0.01
  target_entropy: -1.0
imagination:
  weight: 0.5
  horizon: 3
  trace_decay: 0.95
planner:
  horizon: 3
  samples: 48
  actor_samples: 16
  elites: 12
  rounds: 2
  initial_std: 0.2
eval:
  every: 50000
  episodes: 1
  policy: actor
  video: false
log:
  every: 10
checkpoint:
  every: 1000
  keep_at: []
runtime:
  precision: fp32
  compile: false
