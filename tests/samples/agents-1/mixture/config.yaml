format_version: 1
domain: null
task: null
env: toys:Dot-v0
data: episodes
init: null
observation: pixels
distract: none
action_repeat: 1
time_limit: 10000
steps: 30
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
  render_size: null
  camera: null
  source: auto
distraction:
  kinds:
  - camera
  - colour
  - background
  dynamic: true
  backgrounds: null
augment:
  crop: 0.0
  translate: 0
  rotation: 0.0
  intensity: 0.0
  quadrant_shuffle: 0.0
replay:
  capacity: 256
  prefill: null
training:
  batch_size: 16
  update_every: 4
  learning_rate: exponential(1.5e-3, 3e-4, 1.5e4)
  tau: 0.03
explore:
  random_agent_steps: 50
  policy: actor
  noise: 0.0
encoder:
  network: plain
  channels: 4
  strides:
  - 2
  - 1
  hidden_size: 8
  latent_size: 4
  club_weight: 1.0e-06
  past_action_weight: 3.0
  critic_gradient: 0.3
model:
  weight: 1.0
  reward_weight: 5.0
  hidden_size: 32
  memory_size: 16
  horizon: 3
  warmup: 0
  coarse_stride: 1
  coarse_size: 32
sac:
  hidden_size: 32
  bins: 96
  discount: 0.99
  n_step: 3
  actor_every: 2
  initial_temperature: 0.01
  target_entropy: -1.0
imagination:
  weight: 0.5
  horizon: 3
  trace_decay: 0.95
offline:
  heads: 7
  penalty: 5.0
  cloning_weight: 0.05
  next_action_weight: 3.0
imitation:
  head: mixture
  hidden_size: 8
  components: 5
diffusion:
  chunk: 4
  execute: 1
  channels:
  - 64
  - 64
  sampling_steps: 3
planner:
  horizon: 3
  samples: 48
  actor_samples: 16
  elites: 12
  rounds: 2
  initial_std: 0.2
search:
  source: null
  scorer: model
  policy: ensemble
  population: null
  elite_share: 0.25
  memory: 2
  best_share: 0.01
  min_std: exponential(0.7, 0.15, 6000)
  horizon: 1
  starts: 4
  features: 24
  hidden_size: 16
eval:
  every: 5000
  episodes: 1
  policy: actor
  video: false
log:
  every: 200
checkpoint:
  every: 1000
  keep_at: []
runtime:
  precision: fp32
  compile: false
