# Moving backgrounds, which differ between training and evaluation, and an encoder that suits them.
distract: hard
distraction:
  kinds: background
encoder:
  network: palette
pixels:
  # The palette tells the body by its colour, which averaging would mix with the background's.
  supersample: 1
  size: 48
