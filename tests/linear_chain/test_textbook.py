"""The worked examples in Li Hang, Statistical Learning Methods, chapter 11. Labels are 1 and 2."""

import itertools
from collections import Counter
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mrf
from mrf.linear_chain import CRF, START, STOP, Chain, ParametricCRF

PATHS = list(itertools.product((1, 2), repeat=3))
X = "xxx"


def example_11_1(second_weight):
    def t(labels, *positions):  # the book counts positions from 1
        return lambda before, y, x, i: (before, y) == labels and i + 1 in positions

    def s(label, *positions):
        return lambda y, x, i: y == label and i + 1 in positions

    transitions = t((1, 2), 2, 3), t((1, 1), 2), t((2, 1), 3), t((2, 1), 2), t((2, 2), 3)
    states = s(1, 1), s(2, 1, 2), s(1, 2, 3), s(2, 3)
    return ParametricCRF(
        [1, 2],
        zip(transitions, [1, second_weight, 1, 1, 0.2], strict=True),
        zip(states, [1, 0.5, 0.8, 0.5], strict=True),
    )


def path_weight(matrices, y, start=0, stop=0):
    steps = itertools.pairwise([start, *(label - 1 for label in y), stop])
    return np.prod([matrix[step] for matrix, step in zip(matrices, steps, strict=True)])


@pytest.mark.parametrize(
    ("weight", "scores", "log_z", "p_122", "delta", "p_1"),
    [
        (
            0.5,
            [3.1, 3.8, 4.3, 3.2, 3.1, 3.8, 2.8, 1.7],
            5.537134206098292,
            0.09660408932542833,
            [[1, 0.5], [2.3, 2.5], [4.3, 3.8]],
            [0.6502539343625691, 0.5268702442228055, 0.5297923700434617],
        ),
        (
            0.6,
            [3.2, 3.9, 4.3, 3.2, 3.1, 3.8, 2.8, 1.7],
            5.564463061375425,
            0.09399975892195979,
            [[1, 0.5], [2.4, 2.5], [4.3, 3.9]],
            [0.6596826688870951, 0.5396252550754554, 0.5244550628213227],
        ),
    ],
)
def test_examples_11_1_and_11_3(weight, scores, log_z, p_122, delta, p_1):
    crf = example_11_1(weight)
    matrices = crf.matrices(X)
    assert_allclose([crf.log_score(y, X) for y in PATHS], scores)
    assert crf.feature_vector((1, 2, 2), X).tolist() == [1, 0, 0, 0, 1, 1, 1, 0, 1]
    assert_allclose([crf.weights @ crf.feature_vector(y, X) for y in PATHS], scores)
    assert_allclose([path_weight(matrices, y) for y in PATHS], np.exp(scores))
    assert reduce(np.matmul, matrices)[0, 0] == pytest.approx(np.exp(log_z))
    assert crf.probability((1, 2, 2), X) == pytest.approx(p_122)
    assert crf.predict([X]) == [[1, 2, 1]]
    for chain in crf.chain(X), Chain.from_matrices(matrices):
        assert_allclose(chain.viterbi_table, delta)
        model = chain.to_factor_graph()
        assert_allclose(model.log_score(np.array(PATHS) - 1), scores)
        for answers, best in (chain, chain.viterbi()), (mrf.infer(model), mrf.most_probable(model)):
            assert answers.log_z == pytest.approx(log_z)
            assert_allclose(answers.marginals[:, 0], p_1)
            assert (best.states.tolist(), best.log_score) == ([0, 1, 0], pytest.approx(4.3))


def test_the_best_paths_and_a_span_of_example_11_1():
    chain = example_11_1(0.6).chain(X)
    assert [(s.states + 1).tolist() for s in chain.top_k(3)] == [[1, 2, 1], [1, 1, 2], [2, 1, 2]]
    assert_allclose([s.log_score for s in chain.top_k(3)], [4.3, 3.9, 3.8])
    assert len(chain.top_k(20)) == 8
    assert np.exp(chain.log_probability([0, 1], 0)) == pytest.approx(0.376391, abs=1e-6)


@pytest.mark.parametrize(
    ("matrices", "end", "weights", "z", "best"),
    [
        (
            [[[2, 3], [0, 0]], [[5, 7], [11, 13]], [[17, 19], [23, 29]], [[1, 0], [1, 0]]],
            0,
            [170, 190, 322, 406, 561, 627, 897, 1131],
            4304,
            [2, 2, 2],
        ),
        (
            [
                [[0, 0], [0.5, 0.5]],
                [[0.3, 0.7], [0.7, 0.3]],
                [[0.5, 0.5], [0.6, 0.4]],
                [[0, 1]] * 2,
            ],
            1,
            [0.075, 0.075, 0.21, 0.14, 0.175, 0.175, 0.09, 0.06],
            1,
            [1, 2, 1],
        ),
    ],
    ids=["example 11.2", "exercise 11.4"],
)
def test_the_matrix_form(matrices, end, weights, z, best):
    def log_entry(before, y, x, i):
        return np.log(
            matrices[i][end if before is START else before - 1][end if y is STOP else y - 1]
        )

    crf = ParametricCRF([1, 2], [(log_entry, 1)], boundaries=True)
    assert_allclose([np.exp(crf.log_score(y, X)) for y in PATHS], weights)
    assert_allclose([path_weight(crf.matrices(X), y) for y in PATHS], weights)
    for chain in Chain.from_matrices(matrices, start=end, stop=end), crf.chain(X):
        assert_allclose([np.exp(chain.log_score(np.array(y) - 1)) for y in PATHS], weights)
        assert np.exp(chain.log_z) == pytest.approx(z)
        assert np.exp(mrf.log_partition(chain.to_factor_graph())) == pytest.approx(z)
        assert (chain.viterbi().states + 1).tolist() == best


def test_fit_agrees_with_the_estimator_and_calls_each_feature_once():
    calls = Counter()

    def a_then_b(before, y, x, i):
        calls[before, y, x, i] += 1
        return (before, y) == ("A", "B")

    states = [lambda y, x, i, pair=pair: x[i] + y == pair for pair in ("aA", "bB")]
    crf = ParametricCRF("AB", [a_then_b], states).fit(["ab", "", "b"], ["AB", "", "B"])
    assert_allclose(crf.weights, [0.301586, 0.201646, 0.384189], atol=1e-5)
    assert set(calls.values()) == {1}
    same = CRF().fit([[["a"], ["b"]], [["b"]]], ["AB", "B"])
    assert crf.objective_ == pytest.approx(same.objective_)


def test_the_fitted_objective_is_flat_by_finite_differences():
    transitions = [lambda b, y, x, i: b is START and y == 1, lambda b, y, x, i: y is STOP and b]
    transitions += [lambda b, y, x, i: (b == y) * (i - 1.5)]
    crf = ParametricCRF([0, 1], transitions, [lambda y, x, i: y * x[i]], boundaries=True)
    inputs, outputs = [[1, -2, 0.5], [3], [0, 1]], [[1, 0, 0], [1], [1, 1]]
    found = crf.fit(inputs, outputs, c2=0.1).weights

    def objective(weights):
        crf.weights = weights
        return 0.1 * weights @ weights - np.log(list(map(crf.probability, outputs, inputs))).sum()

    assert objective(found) == pytest.approx(crf.objective_)
    for step in np.eye(4) * 1e-5:
        assert abs(objective(found + step) - objective(found - step)) < 1e-10


def test_no_tokens_and_one_token():
    crf = example_11_1(0.5)
    assert (crf.probability([], ""), crf.matrices("").tolist()) == (1, [[[1, 0], [0, 0]]])
    assert reduce(np.matmul, crf.matrices("x"))[0, 0] == pytest.approx(np.e + np.e**0.5)


def test_bad_input():
    crf = example_11_1(0.5)
    for call, message in [
        (lambda: crf.log_score([1, 3, 1], X), "token 1 has 3"),
        (lambda: crf.fit([X, X], [[1, 1, 1], [1]]), "sequence 1: 3 tokens, but 1 labels"),
        (lambda: ParametricCRF([1], [], [lambda y, x, i: None]).chain(X), "state feature 0 gave"),
        (lambda: ParametricCRF([1], [], [(lambda y, x, i: 1, 800)]).matrices(X), "range"),
        (lambda: ParametricCRF([1, 1]), "distinct"),
        (lambda: ParametricCRF([1], [(1.0, len)]), "function"),
        (lambda: Chain.from_matrices(np.ones((2, 2, 2)), stop=2), "stop"),
    ]:
        with pytest.raises(mrf.ModelError, match=message):
            call()


def test_the_unit_of_a_feature_does_not_change_the_fit():
    X, Y = [[1, 2, 3], [3, 1, 2, 2], [2, 3]], ["aab", "bbab", "aa"]

    def objective(unit):
        features = [lambda y, x, i: unit * x[i] * (y == "b"), lambda y, x, i: y == "a"]
        crf = ParametricCRF("ab", [lambda before, y, x, i: before == y], features)
        return crf.fit(X, Y, c2=0).objective_

    assert objective(1e12) == pytest.approx(objective(1), rel=1e-7)


@pytest.mark.parametrize("value", [None, "1", 10**400, 1e200, np.nan, [1, 2]])
def test_a_feature_that_is_no_number(value):
    crf = ParametricCRF("ab", [], [lambda y, x, i: 1, lambda y, x, i: value if i == 700 else 0])
    with pytest.raises(mrf.ModelError, match=r"state feature 1 gave .* for 'a' at position 700"):
        crf.chain(range(800))
    with pytest.raises(mrf.ModelError, match="finite weights"):
        crf.weights = [0, value]
