# LFM2B-DemoBias (Melchiorre et al., 2021). The importer keeps listens of two or more plays and
# writes the row order as the time; the default 5-core filter and split do the rest.
attributes:
  gender:
    unknown: [n]
  age:
    bins: [19, 33, 40]
    labels: ["<=18", "19-32", "33-39", ">=40"]
    range: [10, 95]
