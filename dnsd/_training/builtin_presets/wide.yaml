# Four layers with an MLP after each, for many labels.
format: 1
model: dnsd_diag
hidden: 64
stalks: 8
layers: 4
options:
  dropout: 0.15
  node_mlp: 64
epochs: 180
lr: 0.024
weight_decay: 0.0
schedule: cosine
patience: 0
metric: auto
sparse: true
