# Chosen on the validation items of ML-1M.
exposure_tolerance: 0.0
exposure_shrinkage: 30
exposure_solver: dual
exposure_precision: 1.0e-4
exposure_max_rounds: 100

pco_uses_attribute: true
pco_rounds: ~
pco_epochs: 5
pco_batch_size: 256
pco_learning_rate: 0.005
pco_hidden_size: 128
pco_rank: 48
