# The per-user weights on the whole vector, not only on its prototype half.
settings:
  dataset: ml-1m
  as_published: true
  audit_attribute: []
  probe_epochs: 0
  scaling_scope: all
grid:
  debias: [mmd, adv]
  seed: [1, 2, 3]
