# SAC with no auxiliary loss: only the critics train the encoder.
encoder:
  club_weight: 0
  view_club_weight: 0
  past_action_weight: 0
model:
  weight: 0
