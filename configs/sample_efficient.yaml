# An update at every agent step, up to 25,000 in 100k steps: for when steps are dearer than minutes.
pixels:
  shift: 1
  shift_chance: 1
replay:
  recency: 1
training:
  update_every: 1
  min_update_gap: 4
  learning_rate: linear(3e-3, 1e-4, 1e5)
