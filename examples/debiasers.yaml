# The debiasers with shared parameters and the best chains, for gender, at two strengths.
# Noise is the control to beat. The per-user weights are swept in paper_table3 and paper_table4.
settings:
  dataset: ml-1m
  audit_attribute: []
  probe_epochs: 0
grid:
  debias: [noise, leace, transport, exposure, pco, "transport,exposure", "leace,exposure"]
  debias_strength: [0.6, 1.0]
  seed: [1, 2, 3]
