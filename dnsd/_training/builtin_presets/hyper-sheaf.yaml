# The published model for hypergraphs, under strong dropout.
format: 1
model: HSNNModel
stalks: 4
layers: 2
options:
  degree_regularization: 0.1
  dropout: 0.2
  input_dropout: 0.7
  residual: true
epochs: 200
lr: 0.005
weight_decay: 0.0002
schedule: constant
patience: 60
normalize: auto
metric: auto
sparse: true
