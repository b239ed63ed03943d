# Chosen on the validation items of ML-1M.
exposure_tolerance: 0.0
exposure_sharpness: 1.35
exposure_gap: own
exposure_shrinkage: 80
exposure_item_shrinkage: 800
exposure_rank: 32
exposure_solver: dual
exposure_precision: 1.0e-4
exposure_max_rounds: 100

pco_uses_attribute: true
pco_rounds: ~
pco_epochs: 4
pco_batch_size: 256
pco_learning_rate: 0.005
pco_hidden_size: 128

item_exposure_precision: 0.005
item_exposure_max_rounds: 60
