# Two layers that start as a GCN, for a typed graph with word counts.
format: 1
model: dnsd_diag
hidden: 64
stalks: 4
layers: 2
options:
  dropout: 0.3
  input_dropout: 0.8
  layer_norm_mode: null
  share_layers: true
  warm_start: true
epochs: 150
lr: 0.01
weight_decay: 0.001
schedule: constant
patience: 100
sheaf_decay: 0.0
normalize: auto
metric: auto
sparse: true
