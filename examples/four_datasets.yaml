# The default adv on ProtoMF, on four data sets. docs/results.md says where they are from.
settings:
  debias: adv
  probe_epochs: 0
grid:
  dataset: [ml-1m, lfm2b-sample, deezer-europe, ta-feng]
  seed: [21]
