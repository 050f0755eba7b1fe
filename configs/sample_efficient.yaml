# Three times the default's updates per step, for when steps are dearer than minutes.
training:
  update_every: 2
  learning_rate: exponential(1.5e-3, 5e-4, 1e5)
