import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mrf

AB = mrf.Factor(("a", "b"), [[1, 2, 0], [3, 4, 0]], states={"a": ["no", "yes"]})


def test_product_aligns_axes_by_name():
    rng = np.random.default_rng(0)
    first, second = rng.random((2, 3, 4)), rng.random((4, 5, 2))
    product = mrf.Factor(tuple("abc"), first) * mrf.Factor(tuple("cda"), second)
    assert product.scope == tuple("abcd")
    assert_allclose(product.table, np.einsum("abc,cda->abcd", first, second))


def test_sum_max_condition_and_normalize():
    assert_allclose(AB.sum_out("a").table, [4, 6, 0])
    assert_allclose(AB.sum_out("a", "b").table, 10)
    assert_allclose(AB.max_out("b").table, [2, 4])
    assert_allclose(AB.condition({"a": "yes"}).table, [3, 4, 0])
    assert_allclose(AB.normalize().transpose("b", "a").table, [[0.1, 0.3], [0.2, 0.4], [0, 0]])
    assert AB.max_out("b").states == {"a": ("no", "yes")}


def test_typed_weights_come_back_as_typed():
    typed = [0, 7, 0.1, 1e-5, 123456.789, 1e9, 0.999]
    assert mrf.Factor("a", typed).table.tolist() == typed
    logs = np.random.default_rng(0).uniform(-700, 700, 1000)
    assert_allclose(mrf.Factor("a", log=logs).table, np.exp(logs), rtol=2e-13)


def test_logs_beyond_floats_survive():
    assert mrf.Factor("a", log=[-5000, -5000]).sum_out("a").log_table == -5000 + np.log(2)


def test_it_is_an_immutable_value():
    table = np.ones(2)
    factor = mrf.Factor("a", table)
    table[0] = 5
    assert factor == mrf.Factor("a", energy=[0, 0]) != mrf.Factor("b", [1, 1])
    assert len({AB, pickle.loads(pickle.dumps(AB))}) == 1
    with pytest.raises(ValueError, match="read-only"):
        factor.log_table[0] = 1


def test_errors():
    with pytest.raises(mrf.ModelError, match="'a' has the states"):
        AB * mrf.Factor("a", [1, 1], states={"a": ["yes", "no"]})
    with pytest.raises(mrf.ModelError, match="unknown variable 'c'"):
        AB.sum_out("c")
    with pytest.raises(mrf.ModelError, match="expected 2 axes"):
        mrf.Factor(("a", "b"), [1, 2])
    with pytest.raises(mrf.IntractableError):
        mrf.Factor("a", np.ones(10**5)) * mrf.Factor("b", np.ones(10**5))
