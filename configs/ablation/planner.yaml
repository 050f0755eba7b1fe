# The planner collects and is evaluated.
explore:
  policy: planner
eval:
  policy: planner
