# Table 3 of Melchiorre et al.: the sweep over lambda for MMD.
# The default critic sees standardised vectors, so its lambda is on another scale than the paper's.
settings:
  dataset: ml-1m
  as_published: true
  audit_attribute: []
  debias: mmd
grid:
  attribute: [gender, age]
  mmd_lambda: [25, 60, 125, 250]
  seed: [1]
