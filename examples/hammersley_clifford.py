"""From the three Markov properties to the Hammersley-Clifford theorem, and where zeros break it."""

import networkx as nx
import numpy as np

from mrf import markov


def uniform_on(*cells):
    """A distribution of binary variables, from its possible assignments."""
    p = np.zeros([2] * len(cells[0]))
    for cell in cells:
        p[tuple(map(int, cell))] = 1 / len(cells)
    return p


def show(title, value):
    print(f"\n== {title}\n{value}")


square = nx.cycle_graph(4)
show("What the square asserts of each pair", markov.pairwise_statements(square))
show("What a path asserts of each node", markov.local_statements(nx.path_graph(4)))
show("What it asserts of sets", markov.global_statements(nx.path_graph(4)))

agree = [[3, 1], [1, 3]]
p = np.einsum("ab,bc,cd,da->abcd", agree, agree, agree, [[1, 2], [5, 1]])
show("A positive product over the square's edges", markov.check(p, square))
show("The table alone gives back the graph", markov.minimal_graph(p).edges)
for clique, potential in markov.canonical_potentials(p, square).items():
    print(f"canonical potential of {clique}: {potential.table.round(4).tolist()}")

p[1, 1, 1, 1] *= 2
show("With one cell doubled, all four fail together", markov.check(p, square))

one_edge = nx.Graph({0: [], 1: [2]})
show("Pairwise but not local", markov.check(uniform_on("000", "111"), one_edge))
show("Local but not global", markov.check(uniform_on("0000", "1111"), [(0, 1), (2, 3)]))
moussouris = uniform_on("0000", "1000", "1100", "1110", "1111", "0111", "0011", "0001")
show("Global but not a product (Moussouris)", markov.check(moussouris, square))

field = markov.factorize(uniform_on("000", "111"), nx.path_graph(3))
show("Zeros alone do not prevent a product", field.potential((0, 1)).table)
