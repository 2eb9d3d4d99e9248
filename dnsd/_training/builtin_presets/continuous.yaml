# Continuous sheaf diffusion, with the task's default training.
format: 1
model: DiagSheafDiffusion
stalks: 4
options:
  dropout: 0.3
  int_method: euler
  max_t: 2.0
normalize: auto
metric: auto
sparse: true
