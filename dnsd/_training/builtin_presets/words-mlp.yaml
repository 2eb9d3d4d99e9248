# A model that ignores the graph, for word counts and few labels.
format: 1
model: mlp
hidden: 128
layers: 2
options:
  dropout: 0.6
epochs: 200
lr: 0.01
weight_decay: 0.01
schedule: constant
patience: 100
metric: auto
sparse: true
