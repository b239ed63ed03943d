# Table 2 of Melchiorre et al.: no debiasing, MMD and the adversary, for gender and age.
settings:
  dataset: ml-1m
  as_published: true
  audit_attribute: []
grid:
  attribute: [gender, age]
  debias: [mmd, adv]
  seed: [1, 2, 3]
