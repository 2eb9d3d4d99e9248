# Two layers that start as a GCN, for dense features and few labels.
format: 1
model: dnsd_diag
hidden: 64
stalks: 4
layers: 2
options:
  dropout: 0.5
  layer_norm_mode: null
  warm_start: true
epochs: 200
lr: 0.01
weight_decay: 0.0005
schedule: constant
patience: 100
sheaf_decay: 0.0
metric: auto
sparse: true
