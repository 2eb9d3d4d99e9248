# Starts as a GCN, under strong dropout: for word counts, where neighbours say the most.
format: 1
model: dnsd_diag
hidden: 128
stalks: 4
layers: 4
options:
  dropout: 0.3
  input_dropout: 0.8
  layer_norm_mode: null
  share_layers: true
  warm_start: true
epochs: 200
lr: 0.005
weight_decay: 0.001
schedule: constant
patience: 100
sheaf_decay: 0.0
normalize: auto
metric: auto
sparse: true
