# What each debiaser gives with no setting changed, beside the papers' own forms.
settings:
  dataset: ml-1m
  audit_attribute: []
  probe_epochs: 0
grid:
  debias: ["blind,blind_lists", adv, mmd, exposure]
  as_published: [false]
  seed: [21, 22, 23]
also:
  - {debias: [leace]}
  - {debias: [adv, mmd, exposure], as_published: [true]}
cases:
  - match: {debias: [adv, mmd], as_published: true}
    settings: {probe_epochs: 25}
