import json
import subprocess

import networkx as nx
import numpy as np
import pytest
from map_models import best_score, complete_glass, noisy_blocks, spin_glass, tree_score
from random_models import random_evidence, random_model

import mrf
from mrf.engine.factors import Factors, starts_of
from mrf.inference import hard_core
from mrf.inference.dual_ascent import DualAscent, start_dual
from mrf.inference.incumbent import Incumbent
from mrf.inference.integer_program import Program, solve, solve_in_child
from mrf.inference.local_search import Climb, LocalSearch
from mrf.inference.map_search import best_within
from mrf.inference.query import Query
from mrf.inference.restriction import Restriction
from mrf.inference.support import Support, possible_states


def small_queries(count):
    """Each with its best score, which may be -inf."""
    for seed in range(count):
        model = random_model(seed, most_variables=7)
        query = Query.of(model).given(**random_evidence(model, seed))
        yield query, best_score(query)


def close_to(score):
    return pytest.approx(score, rel=1e-11, abs=1e-9)


def swept(query, sweeps):
    best = Incumbent(query)
    dual = start_dual(best)
    for _ in range(sweeps):
        best.bound(dual.sweep(), dual.magnitude)
    return best, dual


def test_the_dual_bounds_fall_and_hold_for_every_state():
    for query, expected in small_queries(300):
        dual = start_dual(Incumbent(query))
        bounds = np.array([dual.sweep() for _ in range(5)])
        assert (bounds >= expected - 1e-8).all()
        assert (bounds[2:] <= bounds[1:-1] + 1e-8).all()
        if expected == -np.inf or not query.free.any():
            continue
        variable = int(query.free.argmax())
        slacks = dual.slacks()[starts_of(query.factors.cardinalities)[variable] :]
        for state in range(query.factors.cardinalities[variable]):
            assert best_score(query.given({variable: state})) <= bounds[-1] - slacks[state] + 1e-8


@pytest.mark.parametrize("seed", range(20))
def test_the_dual_proves_the_optimum_of_a_tree(seed):
    rng, model = np.random.default_rng(seed), mrf.FactorGraph(np.full(41, 3))
    names = rng.permutation(41)
    for child in range(1, 41, 2):
        scope = names[[rng.integers(child), child, child + 1]]
        model.add_factor(scope, log=rng.normal(size=(3, 3, 3)))
    found = DualAscent().most_probable(Query.of(model))
    assert found.optimal
    assert found.log_score == close_to(tree_score(model))


@pytest.mark.parametrize(
    "potential", [mrf.Potts(-1.0), mrf.TruncatedLinear(0.5, 2), mrf.TruncatedQuadratic(0.3, 4)]
)
def test_the_dual_of_structured_factors_equals_that_of_their_tables(potential, monkeypatch):
    query = Query.of(noisy_blocks((8, 8), 5, potential)).given({3: 4})
    expected = DualAscent().most_probable(query._replace(factors=query.factors.dense()))
    monkeypatch.delattr(Factors, "dense")
    found = DualAscent().most_probable(query)
    assert found.log_score == close_to(expected.log_score)
    assert found.upper_bound == close_to(expected.upper_bound)


def test_the_dual_warns_when_it_is_cut_short_and_still_bounds():
    model = spin_glass(10)
    with pytest.warns(mrf.ConvergenceWarning, match="still falling"):
        found = mrf.most_probable(model, method=DualAscent(max_iterations=1))
    assert found.log_score <= tree_score(model) + 1e-9 < found.upper_bound


def test_local_search_finds_the_optimum_of_a_small_glass_and_repeats():
    model = spin_glass(12, field=0.2)
    first, second = (mrf.most_probable(model, method=LocalSearch(6), seed=3) for _ in range(2))
    assert first.log_score == close_to(tree_score(model))
    assert np.array_equal(first.states, second.states)
    assert not first.optimal


def test_removing_dead_ends_keeps_the_best_score():
    removed = 0
    for query, expected in small_queries(300):
        if expected > -np.inf:
            possible = possible_states(query)
            alive = hard_core.without_dead_ends(query, possible)
            assert best_score(Restriction(query, alive).query) == close_to(expected)
            removed += possible.sum() - alive.sum()
    assert removed > 500


def test_the_search_for_a_possible_assignment_agrees_with_enumeration():
    answers = []
    for seed in range(300):
        rng, model = np.random.default_rng(seed), mrf.FactorGraph([2, 3, 1, 2, 3, 2, 3])
        for _ in range(12):
            scope = rng.permutation(7)[: rng.integers(2, 4)]
            model.add_factor(scope, rng.random(model.cardinalities[scope]) < 0.7)
        best = Incumbent(Query.of(model))
        try:
            states = Support(best.query, best.adjacency).search(rng.random(16))
        except mrf.ZeroProbabilityError:
            states = None
        found = states is not None
        assert found == (best_score(best.query) == 0)
        assert not found or model.log_score(states) == 0
        answers.append(found)
    assert 50 < sum(answers) < 250


def test_the_default_colours_a_wide_graph_or_proves_that_it_cannot():
    graph = nx.gnm_random_graph(150, 420, seed=0)

    def colouring(colours):
        differ = np.where(np.eye(colours), -np.inf, 0)
        return mrf.most_probable(mrf.pairwise_model(graph, colours, log_pairwise=differ)).states

    states = colouring(4)
    assert all(states[a] != states[b] for a, b in graph.edges)
    graph.add_edges_from(nx.complete_graph(4).edges)
    with pytest.raises(mrf.ZeroProbabilityError):
        colouring(3)


def test_the_integer_program_agrees_with_enumeration():
    for query, expected in small_queries(120):
        try:
            restricted = Restriction(query, possible_states(query)).query
        except mrf.ZeroProbabilityError:
            continue
        assert solve(Program(restricted.factors.dense())).upper_bound == close_to(expected)
        assert solve(Program(restricted.factors.dense(), expected - 1)).upper_bound == close_to(
            expected
        )


def test_the_integer_program_proves_that_nothing_is_possible():
    model = mrf.FactorGraph([2, 2, 2])
    model.add_factors([(0, 1), (1, 2), (0, 2)], [[0, 1], [1, 0]])
    assert solve(Program(Query.of(model).factors)) == (None, -np.inf, True)


def test_closing_the_gap_from_a_poor_start_agrees_with_enumeration():
    for index, (query, expected) in enumerate(small_queries(300)):
        try:
            best, dual = swept(query, 1 + index % 3)
            hard_core.close_gap(best, dual, best.is_open)
        except mrf.ZeroProbabilityError:
            assert expected == -np.inf
        else:
            assert best.proven
            assert best.log_score == close_to(expected)


@pytest.mark.parametrize("seed", range(12))
def test_small_cores_prove_the_optimum_of_a_long_grid(seed, monkeypatch):
    monkeypatch.setattr(hard_core, "_LARGEST_CORE", 2)
    model = noisy_blocks((200, 5), 4, mrf.Potts(1.5), seed)
    best, dual = swept(Query.of(model), 2 + seed % 3)
    Climb(best).descend(dual.decode())
    assert not best.proven
    hard_core.close_gap(best, dual, best.is_open)
    assert best.proven
    assert best.log_score == close_to(tree_score(model))


def test_huge_penalties_do_not_spoil_a_proof():
    for seed in range(150):
        rng, model = np.random.default_rng(seed), mrf.FactorGraph(np.full(30, 2))
        for _ in range(70):
            scope = rng.permutation(6)[: rng.integers(2, 4)] + rng.integers(25)
            logs = rng.normal(size=(2,) * len(scope))
            model.add_factor(scope, log=np.where(logs < -1.2, -1e30, logs))
        best, dual = swept(Query.of(model), 10 + seed)
        Climb(best).descend(dual.decode())
        hard_core.close_gap(best, dual, best.is_open)
        assert best.proven
        assert best.log_score == close_to(tree_score(model))


def test_the_default_solves_a_wide_grid_of_many_states():
    model = noisy_blocks((60, 60), 5, mrf.Potts(1.0))
    assert not mrf.plan(model).tractable
    best, bounded = mrf.most_probable(model), DualAscent().most_probable(Query.of(model))
    assert best.optimal
    assert bounded.log_score <= best.log_score <= bounded.upper_bound


def test_the_default_turns_to_highs_when_no_tree_is_affordable(monkeypatch):
    model = spin_glass(16, field=0.3)
    monkeypatch.setattr(hard_core, "_SECONDS_PER_ENTRY", np.inf)
    best = mrf.most_probable(model)
    assert best.optimal
    assert best.log_score == close_to(tree_score(model))


def test_the_default_raises_when_its_budget_is_spent_and_auto_gives_bounds():
    model = complete_glass(120)
    with pytest.raises(mrf.IntractableError, match=r"between .* and .*method='auto'"):
        mrf.most_probable(model)
    for time_limit in (1e-9, 0.2):
        found = best_within(Query.of(model, time_limit=time_limit))
        assert not found.optimal
        assert found.log_score == model.log_score(found.states) < found.upper_bound < np.inf


def test_an_interruption_ends_the_child_process(monkeypatch):
    children, start = [], subprocess.Popen

    def noted(*arguments, **options):
        children.append(start(*arguments, **options))
        return children[-1]

    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(subprocess, "Popen", noted)
    factors = Query.of(complete_glass(60)).factors.dense()
    with pytest.raises(KeyboardInterrupt):
        solve_in_child(Program(factors), interrupt)
    assert children[0].returncode not in (None, 0)


def test_the_proven_maxima_of_the_public_models(data):
    for path in sorted((data / "uai").glob("*.uai")):
        expected = json.loads(path.with_suffix(".json").read_text()).get("max_log_score")
        if expected is not None:
            evidence = path.with_suffix(".uai.evid")
            given = mrf.io.read_evidence(evidence) if evidence.exists() else None
            best = mrf.most_probable(mrf.io.read_model(path), given)
            assert best.log_score == close_to(expected), path.name
