# A tiny eager run that shows in seconds whether everything works. It is too small to learn.
steps: 1600
envs: 1
replay:
  capacity: 2000
training:
  batch_size: 16
  update_every: 4
explore:
  random_agent_steps: 50
model:
  hidden_size: 32
  memory_size: 16
sac:
  hidden_size: 32
eval:
  episodes: 1
log:
  every: 200
checkpoint:
  every: 1000
runtime:
  compile: false
