# The task's defaults, started as a GCN and with an MLP after each layer.
format: 1
model: dnsd_diag
options:
  node_mlp: 64
  warm_start: true
metric: auto
sparse: true
