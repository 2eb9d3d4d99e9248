"""Scores of logits [n, classes] against labels [n], over all ranks' rows. Higher is better."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .._ranks.group import ALONE, Alone


def _fraction(hits: Tensor, ranks: Alone) -> float:
    counts = torch.stack([hits.sum(), hits.new_tensor(len(hits), dtype=torch.int64)])
    found, count = ranks.total(counts).tolist()
    return float(found / count)


def accuracy(logits: Tensor, y: Tensor, ranks: Alone = ALONE) -> float:
    return _fraction(logits.argmax(1) == y, ranks)


def roc_auc(logits: Tensor, y: Tensor, ranks: Alone = ALONE) -> float | None:
    """None unless there are two classes and both occur."""
    if logits.shape[1] != 2 or len((y := ranks.joined(y)).unique()) != 2:
        return None
    from sklearn.metrics import roc_auc_score

    margin = ranks.joined(logits[:, 1].double() - logits[:, 0].double())
    return float(roc_auc_score(y.cpu().numpy(), margin.cpu().numpy()))


def majority(train_y: Tensor, y: Tensor, classes: int, ranks: Alone = ALONE) -> float:
    """The accuracy of always answering the commonest training class."""
    return _fraction(y == ranks.total(torch.bincount(train_y, minlength=classes)).argmax(), ranks)


def loss_share(logits: Tensor, y: Tensor, ranks: Alone, class_weights: bool = False) -> Tensor:
    """This rank's term of the mean cross entropy."""
    if ranks.count == 1 and not class_weights:
        return F.cross_entropy(logits, y)
    counts = ranks.total(torch.bincount(y, minlength=logits.shape[1]))
    weight = 1 / counts.clamp(min=1).to(logits.dtype) if class_weights else None
    whole = (counts > 0).sum() if class_weights else counts.sum()
    return F.cross_entropy(logits, y, weight, reduction="sum") / whole


def minus_loss(logits: Tensor, y: Tensor, ranks: Alone = ALONE) -> float:
    return -float(ranks.total(loss_share(logits, y, ranks)))


METRICS = {"accuracy": accuracy, "roc_auc": roc_auc, "loss": minus_loss}
