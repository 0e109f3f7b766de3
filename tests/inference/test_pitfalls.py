"""Small inputs on which other tools fail."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_models import model_of

import mrf

SAME, AGREE = [[1, 0], [0, 1]], [[2, 1], [1, 2]]

both_methods = pytest.mark.parametrize("method", ["exact", "enumerate"])


def chain(length, table):
    model = mrf.FactorGraph([len(table)] * length)
    model.add_factors([(i, i + 1) for i in range(length - 1)], table)
    return model


@both_methods
def test_factors_whose_product_underflows(method):
    model = model_of("a", ("a", [0, -2000]), ("a", [-3000, 0]), form="log")
    posterior = mrf.infer(model, method=method)
    assert posterior.log_z == -2000
    assert posterior.marginal("a").tolist() == [0, 1]


@both_methods
def test_a_message_entry_that_underflows_and_matters_later(method):
    model = model_of("abc", ("ab", SAME), ("bc", SAME))
    model.add_factor(("a",), log=[0, -900])
    model.add_factor(("c",), log=[-901, 0])
    posterior = mrf.infer(model, method=method)
    assert posterior.marginal("b")[1] == pytest.approx(0.731059, abs=1e-6)
    assert posterior.log_z == pytest.approx(-899.686738, abs=1e-6)


def test_a_range_that_grows_step_by_step():
    model = chain(4000, SAME)
    model.add_factors([(i,) for i in range(2000)], log=[0, -1])
    model.add_factors([(i,) for i in range(2000, 4000)], log=[-1, 0])
    posterior = mrf.infer(model)
    assert posterior.log_z == pytest.approx(-2000 + math.log(2), abs=1e-9)
    assert_allclose(posterior.marginals, 0.5, atol=1e-10)


def test_a_long_chain_of_small_weights():
    model = chain(2000, 1e-3 * np.array(AGREE))
    posterior = mrf.infer(model)
    assert posterior.log_z == pytest.approx(-11611.7837, abs=1e-4)
    assert_allclose(posterior.marginals, 0.5)
    assert len(set(mrf.most_probable(model).states)) == 1


@pytest.mark.parametrize("leaves", [700, 200_000])
def test_a_hub(leaves):
    model = mrf.FactorGraph(np.full(leaves + 1, 2))
    model.add_factors(np.column_stack([np.zeros(leaves, int), np.arange(1, leaves + 1)]), AGREE)
    posterior = mrf.infer(model)
    assert posterior.log_z == pytest.approx(math.log(2) + leaves * math.log(3), rel=1e-12)
    assert_allclose(posterior.marginals, 0.5)


def test_a_hub_on_a_long_cycle():
    rim = np.arange(1, 50_001)
    model = mrf.FactorGraph(np.full(50_001, 2))
    model.add_factors(np.column_stack([0 * rim, rim]), AGREE)
    model.add_factors(np.column_stack([rim, np.roll(rim, 1)]), AGREE)
    growth = np.linalg.eigvals(np.diag([2, 1]) @ AGREE).real.max()
    assert mrf.infer(model).log_z == pytest.approx(math.log(2) + 50_000 * math.log(growth))
    assert mrf.plan(model).width == 3


@both_methods
def test_equal_factors_both_count(method):
    model = model_of("a", ("a", [1, 3]), ("a", [1, 3]))
    assert_allclose(mrf.infer(model, method=method).marginal("a"), [0.1, 0.9])


@both_methods
def test_disconnected_parts(method):
    model = model_of("abcd", ("ab", [[1, 2], [3, 4]]), ("cd", [[1, 1], [1, 2]]))
    model.add_variable("e", 3)
    posterior = mrf.infer(model, method=method)
    assert math.exp(posterior.log_z) == pytest.approx(150)
    assert_allclose(posterior.marginals[[0, 4]], [[0.3, 0.7, 0], [1 / 3] * 3])


@both_methods
def test_marginal_map_differs_from_map(method):
    model = model_of("ab", ("ab", [[5, 0], [3, 3]]))
    assert mrf.most_probable(model, method=method).assignment == {"a": 0, "b": 0}
    assert mrf.marginal_map(model, ["a"], method=method).assignment == {"a": 1}


@both_methods
def test_impossible_evidence(method):
    model, given = model_of("ab", ("ab", SAME)), {"evidence": {"a": 0, "b": 1}, "method": method}
    assert mrf.log_partition(model, **given) == -np.inf
    questions = [(mrf.infer,), (mrf.most_probable,), (mrf.top_k, 2), (mrf.sample, 2)]
    for ask, *arguments in [*questions, (mrf.marginal_map, ["a"])]:
        with pytest.raises(mrf.ZeroProbabilityError):
            ask(model, *arguments, **given)


def test_tied_max_marginals():
    model = model_of("ab", ("ab", [[0, 1], [1, 0]]))
    found = {tuple(mrf.most_probable(model).states) for _ in range(5)}
    assert found in ({(0, 1)}, {(1, 0)})


@both_methods
def test_parity(method):
    parity = 1 - np.indices((2, 2, 2)).sum(axis=0) % 2
    model = model_of("abc", ("abc", parity), ("a", [1, 2]), ("b", [1, 3]))
    best = mrf.most_probable(model, method=method)
    assert best.states.tolist() == [1, 1, 0]
    assert math.exp(best.log_score) == pytest.approx(6)
    assert math.exp(mrf.log_partition(model, method=method)) == pytest.approx(12)


@both_methods
def test_a_triangle(method):
    model = model_of("abc", ("ab", AGREE), ("bc", AGREE), ("ac", AGREE))
    posterior = mrf.infer(model, method=method)
    assert math.exp(posterior.log_z) == pytest.approx(28)
    assert posterior.marginal("a", "b", "c")[0, 0, 0] == pytest.approx(2 / 7)


@both_methods
def test_many_states(method):
    found = mrf.log_partition(chain(3, np.ones((400, 400))), method=method)
    assert found == pytest.approx(17.97439, abs=1e-5)


def test_state_labels():
    model = model_of({"a": ["lo", "hi"]}, ("a", [0.25, 7.5]))
    assert mrf.most_probable(model).assignment == {"a": "hi"}
    with pytest.raises(mrf.ModelError, match="'a' has no state 'mid'.*'lo', 'hi'"):
        mrf.infer(model, {"a": "mid"})


@pytest.mark.parametrize("stand_in", [-1e30, np.finfo(float).min])
def test_huge_numbers_standing_in_for_minus_infinity(stand_in):
    same = [[0, stand_in], [stand_in, 0]]
    model = model_of("abc", ("ab", same), ("bc", same), ("ac", same), ("a", [0, 1]), form="log")
    assert_allclose(mrf.infer(model).marginal("c"), np.array([1, math.e]) / (1 + math.e))


@pytest.mark.parametrize("method", ["exact", "enumerate", "auto", "plan"])
@pytest.mark.parametrize("stand_in", [-1e9, -1e30, float(np.finfo(np.float32).min)])
def test_evidence_that_selects_a_stand_in_for_zero(method, stand_in):
    def ask(question, *arguments):
        if method == "plan":
            return getattr(mrf.plan(model), question)(*arguments, {"a": 0})
        return getattr(mrf, question)(model, *arguments, {"a": 0}, method=method)

    model = model_of(
        "abc",
        ("ab", [[stand_in, stand_in], [0, 1]]),
        ("bc", np.log([[1, 2], [3, 4]])),
        ("c", [stand_in, stand_in]),
        form="log",
    )
    posterior, joint = ask("infer"), np.array([[0.1, 0.2], [0.3, 0.4]])
    np.testing.assert_allclose(posterior.marginal("b", "c"), joint, rtol=1e-12)
    assert posterior.entropy == pytest.approx(-(joint * np.log(joint)).sum(), rel=1e-12)
    for log_z in (posterior.log_z, ask("log_partition"), *posterior.log_z_bounds):
        assert log_z == pytest.approx(2 * stand_in + np.log(10), rel=1e-15)
    best = ask("most_probable")
    assert best.assignment == {"a": 0, "b": 1, "c": 1}
    assert best.log_score == best.upper_bound == pytest.approx(2 * stand_in + np.log(4), rel=1e-15)
    if method != "auto":
        assert [s.states[1:].tolist() for s in ask("top_k", 3)] == [[1, 1], [1, 0], [0, 1]]


def test_stand_ins_whose_sum_is_beyond_a_float():
    lowest = np.finfo(float).min
    model = model_of("ab", ("a", [lowest, 0]), ("ab", [[lowest] * 2, [0, 0]]), form="log")
    model.add_factor("b", [1, 3])
    posterior = mrf.infer(model, {"a": 0})
    assert_allclose(posterior.marginal("b"), [0.25, 0.75])
    assert posterior.log_z == lowest
    assert mrf.most_probable(model, {"a": 0}, method="local_search").upper_bound == np.inf


@pytest.mark.parametrize("structure", [mrf.TruncatedLinear, mrf.TruncatedQuadratic])
def test_evidence_that_selects_a_stand_in_of_a_structured_factor(structure):
    model = mrf.FactorGraph([3, 2])
    model.add_factor((0, 1), structure(1e30, 1))
    model.add_factor([1], [1, 3])
    assert_allclose(mrf.infer(model, {0: 2}).marginal(1), [0.25, 0.75])
    assert mrf.most_probable(model, {0: 2}).states.tolist() == [2, 1]


def test_a_shared_table_of_huge_energies_stays_shared():
    table = np.random.default_rng(0).integers(9, size=(20, 20)).astype(float)
    plain, deep = (mrf.grid_model(np.zeros((2001, 20)), table - depth) for depth in (0, 1e7))
    evidence = {v: v % 20 for v in range(0, 2001, 7)}
    found, truth = (mrf.infer(model, evidence, memory_limit=2**22) for model in (deep, plain))
    assert_allclose(found.marginals, truth.marginals, atol=1e-12)
    assert found.log_z == pytest.approx(truth.log_z - 2e10, abs=1e-4)
