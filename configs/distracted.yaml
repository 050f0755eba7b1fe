# Moving backgrounds, which differ between training and evaluation, and second views against them.
distract: hard
distraction:
  kinds: background
augment:
  overlay: 0.5
training:
  batch_size: 144  # The usual 96 windows, and second views of half of them.
