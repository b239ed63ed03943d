# What each label-free debiaser gives with no setting changed, beside the papers' own forms.
settings:
  dataset: ml-1m
  audit_attribute: []
grid:
  model: [ProtoMF]
  debias: [adv, mmd, exposure, pco, leace]
  as_published: [false, true]
  attribute: [gender]
  seed: [21, 22, 23]
also:
  - {debias: ["blind,blind_lists"], as_published: [false]}
  - {debias: [adv], as_published: [false], attribute: [age]}
cases:
  - match: {debias: [exposure, pco, leace, "blind,blind_lists"]}
    settings: {probe_epochs: 0}
  - match: {attribute: age}
    settings: {probe_epochs: 0}
