"""Finding the weights of an encoded corpus, by L-BFGS or by one of the online algorithms."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mrf.engine import online
from mrf.engine.corpus import Corpus, Features, Targets
from mrf.engine.factors import Floats, Longs
from mrf.engine.workers import Workers
from mrf.errors import ModelError
from mrf.learning.optimiser import Result, minimise
from mrf.linear_chain.likelihood import Likelihood
from mrf.linear_chain.monitor import Monitor, squared_norm
from mrf.linear_chain.options import Options, optimiser_settings


class Problem(NamedTuple):
    features: Features
    corpus: Corpus
    targets: Targets
    start: Floats  # the first weights


def train(
    problem: Problem, options: Options, monitor: Monitor, workers: Workers, rng: np.random.Generator
) -> Result:
    """Run the algorithm that `options` names. An epoch counts as an iteration."""
    if options["algorithm"] == "lbfgs":
        return minimise(
            Likelihood(*problem[:3], workers),
            problem.start,
            optimiser_settings(options),
            callback=lambda state: monitor.record(state.weights, state.objective),
            workers=workers,
        )
    order = np.flatnonzero((np.diff(problem.corpus.starts) > 0) & (problem.targets.weights > 0))
    result = _train_online(problem, options, monitor, order, rng)
    if options["algorithm"] != "l2sgd":
        return result
    loss, _ = Likelihood(*problem[:3], workers)(result.weights)
    return result._replace(objective=loss + options["c2"] * squared_norm(result.weights))


def _train_online(
    problem: Problem, options: Options, monitor: Monitor, order: Longs, rng: np.random.Generator
) -> Result:
    learner = _learner(problem, options, rng.permutation(order))
    is_descent, period = options["algorithm"] == "l2sgd", options.get("period", 0)
    kept, kept_loss, reason = problem.start, math.inf, "max_iterations"
    losses: list[float] = []
    while len(losses) < options["max_iterations"] and reason == "max_iterations":
        loss, weights = learner.epoch(rng.permutation(order)), learner.result()
        loss += options.get("c2", 0) * squared_norm(weights)
        if not math.isfinite(loss):
            raise ModelError(
                f"{options['algorithm']} overflowed; scale the attributes' values down"
            )
        losses.append(loss)
        if loss < kept_loss or not is_descent:
            kept, kept_loss = weights, loss
        if monitor.record(weights, loss):
            reason = "callback"
        elif is_descent and 0 < period < len(losses):
            reason = "objective" if losses[-1 - period] - loss < options["delta"] * loss else reason
        elif not is_descent and loss / len(order) < options["epsilon"]:
            reason = "objective"
    if kept_loss == 0:  # the average still moves after an epoch with no mistake, so it went on
        reason = "objective"
    return Result(kept, kept_loss, len(losses), len(losses), reason)


def _learner(problem: Problem, options: Options, order: Longs) -> online.Learner:
    match options["algorithm"]:
        case "ap":
            return online.Perceptron(*problem)
        case "pa":
            rule = (options[name] for name in ("pa_type", "c", "error_sensitive", "averaging"))
            return online.PassiveAggressive(*problem, *rule)
        case "arow":
            return online.Arow(*problem, options["variance"], options["gamma"])
    decay = 2 * options["c2"] / len(order)
    rate = _calibrate(problem, options, order[: options["calibration_samples"]], decay)
    return online.GradientDescent(*problem, rate, decay)


def _calibrate(problem: Problem, options: Options, sample: Longs, decay: float) -> float:
    """The first rate that does best in one epoch on a sample, trying larger ones, then smaller."""

    def loss_at(rate: float) -> float:
        learner = online.GradientDescent(*problem, rate, decay)
        loss = learner.epoch(sample) + decay * len(sample) / 2 * squared_norm(learner.result())
        return loss if math.isfinite(loss) else math.inf

    first, growth, idle = options["calibration_eta"], options["calibration_rate"], loss_at(0)
    losses: dict[float, float] = {}
    for rate, factor in (first, growth), (first / growth, 1 / growth):
        helpful = 0
        for _ in range(options["calibration_max_trials"]):
            losses[rate] = loss_at(rate)
            helpful += losses[rate] < idle
            if helpful == options["calibration_candidates"] or (
                factor > 1 and losses[rate] >= idle
            ):
                break
            rate *= factor
    best = min(losses, key=losses.__getitem__)
    return best if losses[best] < idle or len(sample) > 1 else float(first)
