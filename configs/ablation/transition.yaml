# The default: the transition loss shapes the encoder, and nothing else uses the model.
