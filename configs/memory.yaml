# For tasks that the newest frames do not settle: a cue that disappears, lost frames, late effects.
model:
  recall: 32
sac:
  batch_size: 192
