# The erasers under an attacker that no default was chosen against.
settings:
  dataset: ml-1m
  audit_attribute: []
  probe_epochs: 0
  attackers: [kernel]
grid:
  debias: [leace, transport]
  seed: [1]
