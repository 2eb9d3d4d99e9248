graphs: tolokers
metric: roc_auc
hidden: 64
stalks: 8
layers: [3, 4, 6]
epochs: 250
patience: null
schedule: cosine
lr: {low: 0.01, high: 0.03, log: true}
weight_decay: 0
options:
  dropout: {low: 0.15, high: 0.35, step: 0.05}
  node_mlp: [64, 128]
  input_skip: [false, true]
  share_layers: [false, true]
