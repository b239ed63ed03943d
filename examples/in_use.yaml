# The blind methods beside their peers, frozen and in use.
settings:
  dataset: ml-1m
  audit_attribute: []
  probe_epochs: 0
grid:
  model: [ProtoMF]
  debias: ["blind,blind_lists", blind, "decoy,decoy_lists", leace, adv, exposure]
  seed: [1, 2, 3]
also:
  - {model: [BPR], debias: [blind]}
  - {model: [EASE], debias: [blind_lists]}
