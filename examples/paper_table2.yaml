# Table 2 of Melchiorre et al.: no debiasing, MMD and the adversary, as published and in our default form.
settings:
  dataset: ml-1m
  audit_attribute: []
grid:
  attribute: [gender, age]
  debias: [mmd, adv]
  as_published: [true]
  seed: [21, 22, 23]
also:
  - {as_published: [false], seed: [21]}
cases:
  - match: {attribute: age}
    settings: {in_use: false}
table:
  columns: {probe: BAcc, probe accuracy: Acc, NDCG@10: NDCG@10, change: Change, vectors: Our audit}
figure: [probe, vectors]
