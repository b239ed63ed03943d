# The published schedule of the scaling weights, on the default base model. Each cell takes minutes.
settings:
  dataset: ml-1m
  audit_attribute: []
  config_files: paper/scaling.yaml
grid:
  debias: [adv, mmd]
  seed: [1]
