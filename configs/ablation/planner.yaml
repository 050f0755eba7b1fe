# The planner collects and is evaluated.
imagination:
  weight: 0
explore:
  policy: planner
eval:
  policy: planner
