# The best of 4 trials on minesweeper: validation roc_auc 0.9928.
format: 1
model: dnsd_diag
flags: adj+odd+gate
hidden: 18
stalks: 3
layers: 32
options:
  dropout: 0.03
  input_skip: true
  node_mlp: 32
  share_layers: true
epochs: 450
lr: 0.014222588730976227
weight_decay: 0.0
metric: roc_auc
class_weights: false
schedule: cosine
patience: null
