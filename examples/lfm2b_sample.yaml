# The defaults on a second data set. docs/results.md says how to import it.
settings:
  dataset: lfm2b-sample
  audit_attribute: []
  probe_epochs: 0
  epochs: 60
grid:
  model: [ProtoMF]
  debias: [adv, mmd, exposure, "blind,blind_lists", transport]
  seed: [21]
