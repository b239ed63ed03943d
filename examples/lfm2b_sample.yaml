# The defaults on a second data set. docs/results.md says how to import it.
settings:
  dataset: lfm2b-sample
  audit_attribute: []
  probe_epochs: 0
  epochs: 60
grid:
  model: [ProtoMF]
  debias: [adv, mmd, exposure, "blind,blind_lists", transport]
  seed: [21]
table:
  columns: [NDCG@10, change, vectors, "vectors, new users", "vectors, 20 items", lists, "lists, 20 items", top 50]
