# One narrow layer, 16 times over, for labels that follow from the graph by many small steps.
format: 1
model: dnsd_diag
hidden: 16
stalks: 2
layers: 16
options:
  dropout: 0.04
  input_skip: true
  node_mlp: 32
  share_layers: true
epochs: 150
lr: 0.03
weight_decay: 0.0
schedule: cosine
patience: 0
metric: auto
sparse: true
