# The blind methods and decoy groups on a second data set, with the defaults that were chosen on ML-1M.
settings:
  dataset: lfm2b-sample
  audit_attribute: []
  probe_epochs: 0
grid:
  debias: ["blind,blind_lists", "decoy,decoy_lists"]
  seed: [1, 2, 3]
