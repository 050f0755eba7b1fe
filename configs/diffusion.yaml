# A diffusion policy that copies recorded actions. It needs --data.
imitation:
  head: diffusion
training:
  learning_rate: exponential(1.5e-3, 3e-4, 1.5e4)
  tau: 0.005
