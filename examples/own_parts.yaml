# In examples/: worldagent train --domain cheetah --task run --config own_parts.yaml
encoder:
  network: mlp_encoder:MlpEncoder
  losses: [reconstruction_loss:Reconstruction]
