"""Training: from `fit` down to an epoch, and the run folder that keeps its results."""
