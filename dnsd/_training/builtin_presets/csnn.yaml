# A cooperative sheaf network, with the task's default training.
format: 1
model: CSNN
hidden: 60
stalks: 3
options:
  dropout: 0.3
  layer_norm: true
normalize: auto
metric: auto
sparse: true
