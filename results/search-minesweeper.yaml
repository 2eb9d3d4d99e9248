graphs: minesweeper
metric: roc_auc
hidden: 18
stalks: 3
layers: [16, 24, 32]
epochs: 450
patience: null
schedule: cosine
lr: {low: 0.008, high: 0.03, log: true}
weight_decay: 0
options:
  dropout: {low: 0.01, high: 0.07, step: 0.01}
  node_mlp: [32, 64]
  input_skip: true
  share_layers: true
