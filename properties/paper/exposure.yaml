# Zhang et al.: half of each item's largest gap may remain, and Algorithm 1 is one round.
as_published: true
exposure_tolerance: 0.5
exposure_shrinkage: 0
exposure_item_shrinkage: 0
pco_rounds: 1
