# GraphSAGE, for word counts and few labels.
format: 1
model: sage
layers: 2
options:
  dropout: 0.5
epochs: 200
lr: 0.01
weight_decay: 0.0005
schedule: constant
patience: 100
normalize: auto
metric: auto
sparse: true
