# A model that ignores the graph, with the task's default training.
format: 1
model: mlp
layers: 3
options:
  dropout: 0.2
metric: auto
sparse: true
