# Leak against cost in the user vectors of ProtoMF, on four data sets. docs/results.md says how to import them.
settings:
  audit_attribute: []
  probe_epochs: 0
grid:
  dataset: [ml-1m, lfm2b-sample, deezer-europe, ta-feng]
  debias: [adv, leace]
  as_published: [false]
  seed: [21]
also:
  - {debias: [adv, mmd], as_published: [true]}
dials:
  - match: {debias: adv, as_published: false}
    at: [{adv_lambda: 0}]
figure: [vectors]
