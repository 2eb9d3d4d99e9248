# As `warm`, with eight narrower layers that each see the node's own features again.
format: 1
model: dnsd_diag
hidden: 64
stalks: 4
layers: 8
options:
  dropout: 0.3
  input_dropout: 0.6
  input_skip: true
  layer_norm_mode: null
  share_layers: true
  warm_start: true
epochs: 200
lr: 0.01
weight_decay: 0.002
schedule: constant
patience: 100
sheaf_decay: 0.0
normalize: auto
metric: auto
sparse: true
