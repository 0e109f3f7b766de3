import pickle
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_models import random_model

import mrf

DIAMOND = nx.Graph([(1, 2), (1, 3), (2, 3), (2, 4), (3, 4)])


def test_a_smaller_potential_is_absorbed_once():
    table = np.array([[1, 2], [3, 4]])
    field = mrf.MarkovRandomField(DIAMOND, potentials={(3, 2): table, 4: [1, 10]})
    assert field.cliques == [factor.scope for factor in field.factors] == [(1, 2, 3), (2, 3, 4)]
    product = field.potential((3, 2, 1)) * field.potential((4, 2, 3))
    assert product.scope == (3, 2, 1, 4)
    assert_allclose(product.table, np.einsum("cb,a,d->cbad", table, [1, 1], [1, 10]))


def test_a_non_clique_names_the_missing_edge_and_changes_nothing():
    field = mrf.MarkovRandomField(DIAMOND)
    with pytest.raises(mrf.ModelError, match="no edge 1 - 4"):
        field.add_factors([(1, 2, 3), (1, 2, 4)], np.full((2, 2, 2), 2))
    assert mrf.log_partition(field) == pytest.approx(np.log(16))
    with pytest.raises(mrf.ModelError, match="not a maximal clique"):
        field.potential((2, 3))


def test_conversion_keeps_every_score():
    for seed in range(60):
        model = random_model(seed, most_variables=6)
        field = mrf.MarkovRandomField.from_factor_graph(model)
        assert set(map(frozenset, field.cliques)) == set(
            map(frozenset, nx.find_cliques(field.graph))
        )
        states = np.indices(model.cardinalities).reshape(len(model.variables), -1).T
        for other in (field, field.to_factor_graph(), pickle.loads(pickle.dumps(field))):
            assert_allclose(other.log_score(states), model.log_score(states), atol=1e-9)


def test_it_keeps_its_own_graph_and_snapshots():
    graph = nx.path_graph("ab")
    field = mrf.MarkovRandomField(graph, states={"a": ["x", "y"], "b": 3})
    posterior = mrf.infer(field)
    graph.add_edge("b", "c")
    field.add_factor(("a",), [1, 0])
    field.add_variable("d", 2)
    assert list(field.graph) == ["a", "b", "d"]
    assert_allclose(posterior.marginal("a", "b"), 1 / 6)
    assert_allclose(mrf.infer(field).marginal("a"), [1, 0])
    with pytest.raises(nx.NetworkXError):
        field.graph.add_edge("a", "d")


def test_large_cliques_are_refused():
    model = mrf.FactorGraph([2] * 40)
    model.add_factors(list(combinations(range(40), 2)), mrf.Potts(1))
    with pytest.raises(mrf.IntractableError, match=r"40 variables.*2\^40"):
        mrf.MarkovRandomField.from_factor_graph(model)
    with pytest.raises(mrf.IntractableError, match="maximal cliques"):
        mrf.MarkovRandomField(nx.complete_multipartite_graph(*[3] * 20))


@pytest.mark.parametrize("graph", [nx.DiGraph([(0, 1)]), nx.Graph([(0, 0)]), [(0, 1)]])
def test_only_simple_undirected_graphs(graph):
    with pytest.raises(mrf.ModelError):
        mrf.MarkovRandomField(graph)
