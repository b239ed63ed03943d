# A first grid: two models, two debiasers and two seeds on the built-in ML-100K.
settings:
  dataset: ml-100k
  audit_attribute: []
grid:
  model: [ProtoMF, BPR]
  debias: [transport, exposure]
  seed: [1, 2]
cases:
  - match: {model: BPR}
    settings: {learning_rate: 0.005}
