# One layer under strong decay and dropout, for nodes whose own features say the most.
format: 1
model: dnsd_diag
hidden: 64
stalks: 4
layers: 1
options:
  dropout: 0.7
  node_mlp: 64
epochs: 200
lr: 0.025
weight_decay: 0.005
schedule: constant
patience: 100
metric: auto
sparse: true
