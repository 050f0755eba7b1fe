# Moving backgrounds, which differ between training and evaluation.
distract: hard
distraction:
  kinds: background
