"""The operators: autograd Functions over `torch.library` ops, each run by the chosen back end."""
