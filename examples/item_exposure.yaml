# Equal shares of the exposure for groups of items, alone and together with blind_lists.
settings:
  dataset: ml-1m
  audit_attribute: []
  probe_epochs: 0
grid:
  model: [ProtoMF, EASE]
  item_attribute: [popularity, genres]
  debias: [item_exposure, "item_exposure,blind_lists"]
  seed: [1, 2, 3]
cases:
  - match: {model: EASE}
    settings: {reg_weight: 500.0}
  - match: {debias: item_exposure}
    settings: {attackers: [linear]}  # it hides nothing, so its leak is not reported
