# The best of 2 trials on graph: validation accuracy 0.6667.
format: 1
model: dnsd_diag
flags: adj+odd+gate
hidden: 6
stalks: 2
layers: 2
options: {}
epochs: 3
lr: 0.01605191133358762
weight_decay: 0.0005
metric: accuracy
class_weights: false
schedule: plateau
patience: 100
