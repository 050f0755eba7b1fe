# The encoder learns from the critics, past actions and CLUB alone.
model:
  weight: 0
