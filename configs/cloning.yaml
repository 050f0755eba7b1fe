# Plain behaviour cloning. It needs --data; --imitation.head mixture keeps several modes.
imitation:
  head: gaussian
training:
  learning_rate: exponential(1.5e-3, 3e-4, 1.5e4)
  tau: 0.005
