# A GCN with residuals and batch norm, for word counts and few labels.
format: 1
model: gcn
layers: 3
options:
  dropout: 0.7
  norm: batch
  residual: true
epochs: 200
lr: 0.01
weight_decay: 0.0005
schedule: constant
patience: 100
metric: auto
sparse: true
