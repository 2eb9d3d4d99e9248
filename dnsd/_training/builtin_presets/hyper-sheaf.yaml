# The published model for hypergraphs, under strong dropout.
format: 1
model: HSNNModel
stalks: 4
layers: 2
options:
  degree_regularization: 0.1
  dropout: 0.2
  input_dropout: 0.8
  residual: true
epochs: 150
lr: 0.01
weight_decay: 0.0005
schedule: cosine
patience: 0
normalize: auto
metric: auto
sparse: true
