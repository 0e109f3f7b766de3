"""One run of belief propagation: its schedule, and what can be read from its messages."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from mrf.engine.approximate import forests
from mrf.engine.approximate.ising import Ising
from mrf.engine.approximate.ising_propagation import IsingPropagation
from mrf.engine.approximate.propagation import Propagation
from mrf.engine.approximate.wiring import Wiring
from mrf.engine.exact.weights import Weights
from mrf.engine.factors import Floats, Ints, Longs
from mrf.engine.spans import Span
from mrf.engine.workers import Workers
from mrf.errors import ZeroProbabilityError
from mrf.inference.memory import require_memory
from mrf.inference.query import Query
from mrf.inference.results import Convergence

Step = Callable[[], float]
_SETTLED = 0.1  # the largest residual at which messages count as near a fixed point
_WIRING_NUMBERS = 3  # for each variable of each factor
_ROUNDING = 1e-14
_SWEEP_BATCH = 2048  # factors or variables between two looks for Ctrl-C


class Layout:
    """What belief propagation needs of a graph and of which variables are free, but no table."""

    def __init__(self, query: Query) -> None:
        self._query, self.wiring = query, Wiring(query.factors)
        in_order = np.arange(query.factors.factor_count, dtype=np.int32)
        self.is_forest = bool(forests.spanning_forest(query.factors, query.fixed, in_order).all())

    def __reduce__(self) -> tuple[type[Layout], tuple[Query]]:
        return Layout, (self._query,)

    @cached_property
    def orders(self) -> tuple[Ints, Ints]:
        """The free variables, and the factors that link them, from the roots outwards."""
        return forests.breadth_first(self.wiring.adjacency, self._query.factors, self._query.fixed)


class Beliefs:
    """The messages of a query. `propagate` updates them, and sets `log_z`."""

    def __init__(
        self, query: Query, layout: Layout, maximise: bool = False, shares: Floats | None = None
    ) -> None:
        self.query, self.layout = query, layout
        self._maximise, self._shares = maximise, shares
        factors, state_count = query.factors, query.factors.cardinalities.sum(dtype=np.int64)
        numbers = 3 * (self._wiring.message_size + state_count) + len(factors.values)
        numbers += _WIRING_NUMBERS * len(factors.scope_variables)
        require_memory(8 * float(numbers), query.memory_limit, "belief propagation")
        self._constant, self._unary = self._wiring.adjacency.unary_logs(factors, query.fixed)
        self._messages, self._logs = np.zeros(self._wiring.message_size), np.empty(state_count)
        self.log_z = self._bound = np.inf

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_kernel"}

    def propagate(
        self, iterate: Callable[[Step], Convergence], damping: float, sequential: bool
    ) -> Convergence:
        """Run the steps of a schedule through `iterate`. A forest needs only one."""
        with Workers(self.query.n_jobs) as workers:
            if self.layout.is_forest:
                self._sweep(workers, damping=0)
                convergence = Convergence(None, 1, 0.0)
            elif sequential:
                convergence = iterate(partial(self._sweep, workers, damping))
            else:
                convergence = self._flood(workers, iterate, damping)
            may_rest_on_floor = self._kernel.floor > -np.inf and not self.layout.is_forest
            self._finish(workers, may_rest_on_floor or (convergence.residual or 0) > _SETTLED)
        return convergence

    @property
    def marginals(self) -> Floats:
        return np.exp(self._logs)

    def bound(self) -> float:
        """An upper bound on log Z, or on the best score, if `shares` are from a mixture of forests.

        Each message was added and taken away again, which rounds in proportion to its size.
        """
        return self._bound - _ROUNDING * float(self._messages.sum(where=self._messages > -np.inf))

    def factor_beliefs(self, places: Longs, size: int) -> Floats:
        """Each factor's belief as a dense table, added up from the factor's place on."""
        tables = np.zeros(size)
        for first, stop in self._wiring.factor_spans:
            self._kernel.factor_beliefs((first, stop), tables, places[first:stop])
        return tables

    def entropy(self) -> float:
        """H = log Z - E[log weight], with both under the beliefs."""
        spans = self._wiring.factor_spans
        return self.log_z - sum(self._kernel.factor_beliefs(span, None, None) for span in spans)

    def decode(self) -> Ints:
        """An assignment that is the best on a forest. The beliefs are of no use afterwards."""
        states = self.query.fixed.copy()
        for batch in _batches(self.layout.orders[0]):
            self._kernel.decode(batch, states)
        return states

    def _flood(
        self, workers: Workers, iterate: Callable[[Step], Convergence], damping: float
    ) -> Convergence:
        """Every message at once, from the beliefs of the step before."""
        ising = Ising.of(self._wiring.adjacency, self.query.factors, self._unary, self._shares)
        fast = None if ising is None else IsingPropagation(ising, self._maximise)
        kernel, spans = fast or self._kernel, fast or self._wiring

        def send(span: Span) -> float:
            return kernel.send(span, damping)

        def step() -> float:
            workers.map(kernel.gather, spans.variable_spans)
            return max(workers.map(send, spans.factor_spans))

        convergence = iterate(step)
        if fast is not None:
            fast.write_messages(self._messages)
        return convergence

    def _sweep(self, workers: Workers, damping: float) -> float:
        """Each factor in turn, towards the roots and back."""
        workers.map(self._kernel.gather, self._wiring.variable_spans)
        outwards = self.layout.orders[1]
        batches = _batches(np.concatenate([outwards[::-1], outwards]))
        return max((self._kernel.sweep(batch, damping) for batch in batches), default=0.0)

    def _finish(self, workers: Workers, unsettled: bool) -> None:
        gather = partial(self._kernel.gather, normalise=not self._maximise)
        log_scale = self._constant + sum(workers.map(gather, self._wiring.variable_spans))
        terms = workers.map(
            partial(self._kernel.factor_terms, unsettled=unsettled), self._wiring.factor_spans
        )
        self.log_z, self._bound = (log_scale + sum(column) for column in zip(*terms, strict=True))
        if self.log_z == -np.inf:
            raise ZeroProbabilityError

    @property
    def _wiring(self) -> Wiring:
        return self.layout.wiring

    @cached_property
    def _kernel(self) -> Propagation:
        factors = self.query.factors
        weights = None if self._maximise else Weights(factors)
        return Propagation(
            self._wiring, factors, weights, self._unary, self._shares, self._messages, self._logs
        )


def _batches(order: Ints) -> list[Ints]:
    return [order[start : start + _SWEEP_BATCH] for start in range(0, len(order), _SWEEP_BATCH)]
