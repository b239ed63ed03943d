# The debiasers with shared parameters, for age.
settings:
  dataset: ml-1m
  attribute: age
  audit_attribute: []
  probe_epochs: 0
grid:
  debias: [leace, transport, exposure, pco]
  seed: [1, 2, 3]
