# The message-passing form of Neural Sheaf Diffusion, with the task's default training.
format: 1
model: sheaf_diagonal
stalks: 4
layers: 3
options:
  dropout: 0.3
normalize: auto
metric: auto
sparse: true
