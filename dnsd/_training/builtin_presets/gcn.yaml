format: 1
model: gcn
hidden: 64
layers: 2
options:
  dropout: 0.5
  input_dropout: 0.5
epochs: 200
patience: 100
schedule: constant
lr: 0.01
weight_decay: 0.0005
normalize: auto
sparse: true
metric: auto
