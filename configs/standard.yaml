# The literature's protocol, with networks and an update rate of DrQ-v2's size. It wants a GPU.
protocol: published
pixels:
  size: 84
  shift: 4
  shift_chance: 1
  rendering: stock
  supersample: 1
replay:
  capacity: 100000
  recency: 0
training:
  batch_size: 256
  update_every: 2
  critic_updates: 1
  optimiser: adam
  learning_rate: 1e-4
  tau: 0.01
encoder:
  network: plain
  strides: [1, 1, 1]
  hidden_size: 256
model:
  hidden_size: 512
  memory_size: 256
sac:
  hidden_size: 1024
  batch_size: 256
