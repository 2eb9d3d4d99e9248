# Neural Sheaf Diffusion with diagonal maps and both fixed stalks, for word counts and few labels.
format: 1
model: DiscreteDiagSheafDiffusion
stalks: 4
layers: 2
options:
  add_hp: true
  add_lp: true
  dropout: 0.7
  input_dropout: 0.2
epochs: 200
lr: 0.02
weight_decay: 0.0007
schedule: constant
patience: 100
clip: 0
normalize: auto
metric: auto
sparse: true
