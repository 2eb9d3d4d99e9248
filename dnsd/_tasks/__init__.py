"""What can be learned. A task owns its defaults, head, loss, scores and predictions.
`table.py` lists them."""
