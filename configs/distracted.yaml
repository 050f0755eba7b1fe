# Moving backgrounds, with the encoder and the CLUB bound that suit them.
distract: hard
distraction:
  kinds: background
encoder:
  network: palette
