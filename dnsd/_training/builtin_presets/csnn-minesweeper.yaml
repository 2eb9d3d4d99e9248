# The cooperative sheaf network on minesweeper, as in the scripts of Ribeiro et al. (2025).
format: 1
model: CSNN
hidden: 96
stalks: 3
layers: 5
options:
  dropout: 0.2
  input_dropout: 0.2
  left_weights: false
  gnn_default: 2
  gnn_hidden: 64
  gnn_layers: 5
  layer_norm: true
epochs: 2000
lr: 0.002
weight_decay: 1.0e-7
metric: roc_auc
schedule: constant
patience: 0
clip: 0
