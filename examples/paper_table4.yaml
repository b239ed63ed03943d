# Table 4 of Melchiorre et al.: the sweep over the adversary's heads.
settings:
  dataset: ml-1m
  as_published: true
  audit_attribute: []
  debias: adv
grid:
  attribute: [gender, age]
  adv_heads: [3, 5, 10]
  seed: [1]
