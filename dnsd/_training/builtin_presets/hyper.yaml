# For a hypergraph with word counts: it starts as a GCN, and each layer sees the input again.
format: 1
model: dnsd_diag
hidden: 64
stalks: 2
layers: 3
options:
  dropout: 0.3
  input_dropout: 0.8
  input_skip: true
  layer_norm_mode: null
  share_layers: true
  warm_start: true
epochs: 150
lr: 0.01
weight_decay: 0.001
schedule: cosine
patience: 0
sheaf_decay: 0.0
normalize: auto
metric: auto
sparse: true
