"""`mrf.torch`. The size is the number of steps, with 9 tags, or of a tree's 3-state nodes."""

from functools import partial

import numpy as np
import torch

import mrf
import mrf.torch

LABELS = ["O", *(f"{prefix}-{kind}" for kind in "ABCD" for prefix in "BI")]


def backward(function, *arguments):
    return lambda: function(*arguments).square().sum().backward()


def tree(size):
    children, model = np.arange(1, size), mrf.FactorGraph(np.full(size, 3))
    model.add_factors(np.stack([children // 2, children], axis=1), log=np.zeros((3, 3)))
    return mrf.plan(model), torch.randn(size - 1, 3, 3, requires_grad=True)


def calls(size, folder):
    torch.manual_seed(0)
    shape = min(size, 100), max(1, size // 100)
    emissions, tags = torch.randn(*shape, 9, requires_grad=True), torch.randint(2, shape)
    crf, bio = mrf.torch.CRF(9), partial(mrf.torch.CRF, 9, constraints="BIO", labels=LABELS)
    hidden = emissions.detach().index_fill(0, torch.tensor(5), torch.finfo().min).requires_grad_()
    return {
        "`CRF`, with constraints": bio,
        "`CRF.forward` and backward": backward(crf, emissions, tags),
        "`CRF.forward` and backward, a mask with holes": backward(crf, emissions, tags, tags),
        "`CRF.forward` and backward, constraints": backward(bio(), emissions, tags),
        "`CRF.forward` and backward, unknown tags": backward(crf, emissions, -100 * tags),
        "`CRF.forward` and backward, a step of `finfo.min`": backward(crf, hidden, tags),
        "`CRF.decode`": partial(crf.decode, emissions),
        "`CRF.top_k`, 10": partial(crf.top_k, emissions, 10),
        "`CRF.marginals`": partial(crf.marginals, emissions),
        "`CRF.marginals` and backward": backward(crf.marginals, emissions),
        "`log_partition` and backward": backward(mrf.torch.log_partition, *tree(size)),
    }
