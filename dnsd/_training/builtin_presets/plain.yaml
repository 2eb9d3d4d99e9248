# The task's defaults, as in `paper`, but judged by ROC AUC if a class is rare.
format: 1
model: dnsd_diag
metric: auto
sparse: true
