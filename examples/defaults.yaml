# What each debiaser gives with no setting changed, beside the papers' own forms.
settings:
  dataset: ml-1m
grid:
  debias: ["blind,blind_lists", adv, mmd, exposure]
  as_published: [false]
  seed: [21, 22, 23, 24, 25]
also:
  - {debias: [adv, mmd, exposure], as_published: [true], seed: [21, 22, 23]}
cases:
  - match: {as_published: false}
    settings: {probe_epochs: 0}
  - match: {debias: exposure}
    settings: {probe_epochs: 0}
