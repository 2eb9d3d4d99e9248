"""What can be learned. A task owns its data, loss, metrics and predictions."""
