# Over six actions, a coarse model takes two steps and informs the fine one.
model:
  horizon: 6
  coarse_stride: 3
