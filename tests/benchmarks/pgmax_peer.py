"""PGMax's side of message_passing.py, which runs this in PGMax's own environment."""

import sys

import jax
import numpy as np
from harness import best_time, peak_memory
from pgmax import fgraph, fgroup, infer, vgroup


def solve(unary, edges, tables):
    """The warm time of 100 iterations, and the marginals."""
    variables = vgroup.NDVarArray(num_states=unary.shape[1], shape=(len(unary),))
    graph, named = fgraph.FactorGraph(variable_groups=variables), variables[:]
    pairs = [[named[a], named[b]] for a, b in edges.tolist()]
    graph.add_factors(
        fgroup.PairwiseFactorGroup(variables_for_factors=pairs, log_potential_matrix=tables)
    )
    bp = infer.build_inferer(graph.bp_state, backend="bp")
    start = bp.init(evidence_updates={variables: unary})

    def marginals(arrays):
        arrays = bp.run(arrays, num_iters=100, damping=0.5, temperature=1.0)
        return infer.get_marginals(bp.get_beliefs(arrays))[variables]

    compiled = jax.jit(marginals)
    compiled(start).block_until_ready()
    return best_time(lambda: np.asarray(compiled(start)), repeats=2, patience=3)


if __name__ == "__main__":
    problem = dict(np.load(sys.argv[1]))
    memory, (seconds, found) = peak_memory(lambda: solve(**problem))
    np.savez(sys.argv[2], seconds=seconds, memory=memory, marginals=found)
