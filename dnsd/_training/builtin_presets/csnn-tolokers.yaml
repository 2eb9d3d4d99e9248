# The cooperative sheaf network on tolokers, as in the scripts of Ribeiro et al. (2025).
format: 1
model: CSNN
hidden: 96
stalks: 3
layers: 2
options:
  dropout: 0.2
  input_dropout: 0.2
  left_weights: false
  gnn_hidden: 32
  gnn_layers: 0
epochs: 2000
lr: 0.02
weight_decay: 1.0e-8
metric: roc_auc
schedule: constant
patience: 200
clip: 0
