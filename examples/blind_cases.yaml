# The blind methods along their dial, with few labels, and for age.
settings:
  dataset: ml-1m
  audit_attribute: []
  probe_epochs: 0
grid:
  debias: ["blind,blind_lists"]
  attribute: [gender]
  max_above_chance: [0, 0.035, 0.07, 0.12]
  blind_balance: [0]
  label_share: [1]
  seed: [1, 2, 3]
also:
  - {max_above_chance: [0.035], blind_balance: [1]}
  - {max_above_chance: [0.035], label_share: [0.3]}
  - {max_above_chance: [0.035], debias: [blind], attribute: [age]}
