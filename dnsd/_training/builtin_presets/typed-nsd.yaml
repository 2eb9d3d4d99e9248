# The published model for typed graphs, with the task's default training.
format: 1
model: HetNSDModel
stalks: 4
layers: 2
options:
  dropout: 0.3
  input_dropout: 0.5
normalize: auto
metric: auto
sparse: true
