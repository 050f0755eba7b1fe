# Actor and critics also learn from the model's rollouts.
imagination:
  weight: 0.5
