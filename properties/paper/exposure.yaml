# Zhang et al.: every item may keep half of the largest gap of any item, and Algorithm 1 is one round.
as_published: true
exposure_tolerance: 0.5
exposure_gap: largest
exposure_shrinkage: 0
exposure_item_shrinkage: 0
pco_rounds: 1
