# A bundle network, with the task's default training.
format: 1
model: BUNNModel
stalks: 4
layers: 2
options:
  dropout: 0.3
  max_degree: 4
  num_gnn: 0
  tau: 1.0
normalize: auto
metric: auto
sparse: true
