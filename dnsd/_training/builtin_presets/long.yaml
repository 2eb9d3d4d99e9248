# The DNSD paper's synthetic model at 20 layers, for few features and long range.
format: 1
model: dnsd_diag
hidden: 18
stalks: 3
layers: 20
epochs: 500
weight_decay: 0.0005
metric: auto
sparse: true
