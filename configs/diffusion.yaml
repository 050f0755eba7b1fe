# A diffusion policy that copies recorded actions. It needs --data.
imitation:
  head: diffusion
training:
  tau: 0.005
