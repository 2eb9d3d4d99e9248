# The tuned GCN on the filtered chameleon graph, as in the scripts of Luo, Shi and Wu (2024).
format: 1
model: gcn
hidden: 512
layers: 5
options:
  dropout: 0.2
epochs: 200
lr: 0.005
weight_decay: 1.0e-3
metric: accuracy
schedule: constant
patience: 0
clip: 0
sparse: true
