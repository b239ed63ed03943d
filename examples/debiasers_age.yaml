# The debiasers with shared parameters and the control, for age. The per-user weights are in paper_table2.
settings:
  dataset: ml-1m
  audit_attribute: []
  probe_epochs: 0
  attribute: age
grid:
  debias: [leace, noise, exposure, pco]
  seed: [1, 2, 3]
