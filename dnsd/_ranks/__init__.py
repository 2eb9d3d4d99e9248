"""One graph across the ranks of `torch.distributed`."""
