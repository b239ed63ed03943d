# Every debiaser and the best chains for gender, at two strengths. Noise is the control to beat.
settings:
  dataset: ml-1m
  audit_attribute: []
  probe_epochs: 0
grid:
  debias: [noise, leace, transport, exposure, pco, "transport,exposure", "leace,pco", mmd, adv]
  debias_strength: [0.6, 1.0]
  seed: [1, 2, 3]
cases:
  - match: {debias: noise}
    settings: {noise_scale: 0.5}
  - match: {debias: [mmd, adv]}  # paper_table2.yaml has the published scope
    settings: {scaling_scope: all}
  - match: {debias: "leace,pco"}  # a chain that needs no label at serving time
    settings: {pco_uses_attribute: false}
