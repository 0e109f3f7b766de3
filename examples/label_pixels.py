"""Label the pixels of noisy maps with a GraphCRF, beside a classifier that ignores the edges."""

import numpy as np
from scipy.ndimage import gaussian_filter

import mrf
from mrf.learning import GraphCRF

LAND = np.array(["~", ".", "#"])  # water, field, forest
rng = np.random.default_rng(0)


def noisy_map(rows, columns):
    """An example whose node features are three noisy colour channels, and its true labels."""
    land = gaussian_filter(rng.normal(size=(rows, columns, 3)), (2, 3, 0)).argmax(axis=2).ravel()
    colours = np.eye(3)[land] + rng.normal(0, 0.7, (len(land), 3))
    return (colours, mrf.grid_edges((rows, columns))), LAND[land]


def without_edges(X):
    return [(colours, []) for colours, _ in X]


# Narrow strips can be trained on exactly, and the weights then serve a map of any size.
X, y = zip(*(noisy_map(4, 30) for _ in range(20)), strict=True)
X_test, y_test = zip(*(noisy_map(16, 24) for _ in range(4)), strict=True)

classifier = GraphCRF().fit(without_edges(X), y)  # with no edges, this is logistic regression
exact = GraphCRF().fit(X, y)
pseudo = GraphCRF(method="pseudolikelihood").fit(X, y)
print(f"each pixel alone        {classifier.score(without_edges(X_test), y_test):.1%}")
print(f"CRF, likelihood         {exact.score(X_test, y_test):.1%}")
print(f"CRF, pseudo-likelihood  {pseudo.score(X_test, y_test):.1%}")

pictures = y_test[0], classifier.predict(without_edges(X_test))[0], exact.predict(X_test)[0]
print(f"\n{'truth':27}{'each pixel alone':27}CRF")
for lines in zip(*(picture.reshape(16, 24) for picture in pictures), strict=True):
    print("   ".join(map("".join, lines)))
