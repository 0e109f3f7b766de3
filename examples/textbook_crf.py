"""The worked CRF of Li Hang, Statistical Learning Methods, chapter 11, in its three forms.

There are three positions and the labels 1 and 2. The book counts positions from 1 and Python
from 0, so the book's position i is `i + 1` here.
"""

from functools import reduce

import numpy as np

import mrf
from mrf.linear_chain import Chain, ParametricCRF

# Example 11.1: the transition features t_k with the weights lambda_k, and the state features s_l
# with the weights mu_l. Some printings have 0.5 for lambda_2.
crf = ParametricCRF(
    labels=[1, 2],
    transition_features=[
        (lambda y_prev, y, x, i: (y_prev, y) == (1, 2) and i + 1 in (2, 3), 1.0),
        (lambda y_prev, y, x, i: (y_prev, y) == (1, 1) and i + 1 == 2, 0.6),
        (lambda y_prev, y, x, i: (y_prev, y) == (2, 1) and i + 1 == 3, 1.0),
        (lambda y_prev, y, x, i: (y_prev, y) == (2, 1) and i + 1 == 2, 1.0),
        (lambda y_prev, y, x, i: (y_prev, y) == (2, 2) and i + 1 == 3, 0.2),
    ],
    state_features=[
        (lambda y, x, i: y == 1 and i + 1 == 1, 1.0),
        (lambda y, x, i: y == 2 and i + 1 in (1, 2), 0.5),
        (lambda y, x, i: y == 1 and i + 1 in (2, 3), 0.8),
        (lambda y, x, i: y == 2 and i + 1 == 3, 0.5),
    ],
)
x, y = ["x1", "x2", "x3"], (1, 2, 2)

print("The parametric form")
print(f"  y = {y} has the weight exp({crf.log_score(y, x):.1f})")
print(f"  P(y|x) = {crf.probability(y, x):.4f}")

print("The simplified form")
print(f"  w       = {crf.weights}")
print(f"  F(y, x) = {crf.feature_vector(y, x)}")
print(f"  w . F   = {crf.weights @ crf.feature_vector(y, x):.1f}")

print("The matrix form, with start = stop = 1")
matrices = crf.matrices(x)
for i, matrix in enumerate(matrices, 1):
    print(f"  M_{i} = {matrix.round(3).tolist()}")
print(f"  Z(x) = (M_1 M_2 M_3 M_4)[start, stop] = {reduce(np.matmul, matrices)[0, 0]:.3f}")

print("Forward and backward")
chain = crf.chain(x)
for i, (alpha, beta) in enumerate(
    zip(np.exp(chain.log_forward), np.exp(chain.log_backward), strict=True)
):
    print(f"  alpha_{i + 1} . beta_{i + 1} = {alpha @ beta:.3f}", end=", ")
    print(f"P(y_{i + 1} = 1 | x) = {chain.marginals[i, 0]:.4f}")

print("Example 11.3: Viterbi")
for i, delta in enumerate(chain.viterbi_table, 1):
    print(f"  delta_{i} = {delta}")
best = chain.viterbi()
print(f"  y* = {tuple((best.states + 1).tolist())}, with the score {best.log_score:.1f}")

print("The same model as a factor graph, on the general engine")
model = chain.to_factor_graph()
print(f"  Z(x) = {np.exp(mrf.log_partition(model)):.3f}")
print(f"  y* = {tuple((mrf.most_probable(model).states + 1).tolist())}")

print("Exercise 11.4: a chain given by its matrices, with start = stop = 2")
given = [[[0, 0], [0.5, 0.5]], [[0.3, 0.7], [0.7, 0.3]], [[0.5, 0.5], [0.6, 0.4]], [[0, 1], [0, 1]]]
exercise = Chain.from_matrices(given, start=1, stop=1)
for path in exercise.top_k(8):
    print(f"  P{tuple((path.states + 1).tolist())} = {np.exp(path.log_score - exercise.log_z):.3f}")
