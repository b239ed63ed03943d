# The network of `pco` as published, when it is not told the user's group.
settings:
  dataset: ml-1m
  as_published: true
  audit_attribute: []
  probe_epochs: 0
  debias: pco
grid:
  pco_uses_attribute: [false]
  seed: [1, 2, 3]
