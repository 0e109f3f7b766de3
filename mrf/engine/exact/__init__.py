"""Junction trees: finding an elimination order, and passing messages over its cliques."""

from mrf.engine import prefer_build

prefer_build(__path__)
