"""Full-batch training."""
