# The best of 6 trials on tolokers: validation roc_auc 0.8537.
format: 1
model: dnsd_diag
flags: adj+odd+gate
hidden: 64
stalks: 8
layers: 4
options:
  dropout: 0.25
  input_skip: false
  node_mlp: 64
  share_layers: false
epochs: 250
lr: 0.02365367142521233
weight_decay: 0.0
metric: roc_auc
class_weights: false
schedule: cosine
patience: null
