# Table 3 of Melchiorre et al.: the sweep over lambda for MMD, measured by their probe.
# Our critic sees standardised vectors, so its lambda is on another scale than the paper's.
settings:
  dataset: ml-1m
  as_published: true
  audit_attribute: []
  debias: mmd
  attackers: [lda]  # the table shows none of our audit
  in_use: false
grid:
  attribute: [gender, age]
  mmd_lambda: [2, 5, 20]
  seed: [21]
table:
  columns: {probe: BAcc, probe accuracy: Acc, NDCG@10: NDCG@10}
figure: [probe]
