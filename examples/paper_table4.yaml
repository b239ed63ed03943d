# Table 4 of Melchiorre et al.: the sweep over the adversary's heads, measured by their probe.
settings:
  dataset: ml-1m
  as_published: true
  audit_attribute: []
  debias: adv
  attackers: [lda]  # the table shows none of our audit
  in_use: false
grid:
  attribute: [gender, age]
  adv_heads: [3, 5, 10]
  seed: [21]
table:
  columns: {probe: BAcc, probe accuracy: Acc, NDCG@10: NDCG@10}
figure: [probe]
