# Eight layers that each see the node's own features again, trained slowly.
format: 1
model: dnsd_diag
layers: 8
options:
  dropout: 0.3
  input_skip: true
  node_mlp: 64
epochs: 600
lr: 0.003
weight_decay: 0.0
schedule: cosine
patience: 0
metric: auto
sparse: true
