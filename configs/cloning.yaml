# Plain behaviour cloning. It needs --data; --imitation.head mixture keeps several modes.
imitation:
  head: gaussian
training:
  tau: 0.005
