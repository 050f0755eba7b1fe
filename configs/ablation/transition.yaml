# The transition loss shapes the encoder, and nothing else uses the model.
imagination:
  weight: 0
