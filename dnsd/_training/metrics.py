"""Scores of logits [n, classes] against labels [n]. Higher is better."""

import torch
from torch import Tensor


def accuracy(logits: Tensor, y: Tensor) -> float:
    return int((logits.argmax(1) == y).sum()) / len(y)


def roc_auc(logits: Tensor, y: Tensor) -> float | None:
    """None unless there are two classes and both occur."""
    if logits.shape[1] != 2 or len(y.unique()) != 2:
        return None
    from sklearn.metrics import roc_auc_score

    margin = (logits[:, 1].double() - logits[:, 0].double()).cpu()
    return float(roc_auc_score(y.cpu().numpy(), margin.numpy()))


def majority(train_y: Tensor, y: Tensor) -> float:
    """The accuracy of always answering the commonest training class."""
    return int((y == torch.bincount(train_y).argmax().to(y.device)).sum()) / len(y)


def minus_loss(logits: Tensor, y: Tensor) -> float:
    return -float(torch.nn.functional.cross_entropy(logits, y))


METRICS = {"accuracy": accuracy, "roc_auc": roc_auc, "loss": minus_loss}
