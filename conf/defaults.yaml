# Every key that a design may set, with its default.
description: ""
study: null
factors: {}
cells: []
exclude: []
methods: null
priors: {}
sampler: {}
mode: performance
replicates: 100
until:
  mcse: null
  measure: bias
  quantity: null
  min_replicates: 100
level: 0.95
seed: 1
out: null
retry_failed: false
timeout: 6h
figures: [png]
cluster: local
