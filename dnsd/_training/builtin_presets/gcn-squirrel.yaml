# The tuned GCN on the filtered squirrel graph, as in the scripts of Luo, Shi and Wu (2024).
format: 1
model: gcn
hidden: 256
layers: 4
options:
  dropout: 0.7
  norm: batch
  residual: true
epochs: 500
lr: 0.01
weight_decay: 5.0e-4
metric: accuracy
schedule: constant
patience: 0
clip: 0
sparse: true
