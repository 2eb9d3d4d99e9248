# `hyper`, one layer deeper, with more dropout and less decay.
format: 1
model: dnsd_diag
hidden: 64
stalks: 2
layers: 4
options:
  dropout: 0.5
  input_dropout: 0.8
  input_skip: true
  layer_norm_mode: null
  share_layers: true
  warm_start: true
epochs: 150
lr: 0.01
weight_decay: 0.0005
schedule: cosine
patience: 0
sheaf_decay: 0.0
normalize: auto
metric: auto
sparse: true
