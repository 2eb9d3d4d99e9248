"""`inspect` and `explain`: figures of what a trained model has learned, and what a prediction rests
on."""
