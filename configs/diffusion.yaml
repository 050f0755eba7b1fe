# A diffusion policy that copies recorded actions. It needs --data.
imitation:
  head: diffusion
diffusion:
  chunk: 8
training:
  batch_size: 128
  learning_rate: decay(3e-3, 2e-4, 5e3)
  tau: 0.005
