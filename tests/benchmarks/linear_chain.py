"""The CRF beside sklearn-crfsuite, both given the same dicts. Each fit has a process of its own."""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from harness import best_time, data_folder, header, in_child, peak_memory, row, run_parts

sys.path.insert(0, str(Path(__file__).parents[1]))
from tagging_tasks import chunking, parts_of_speech, segmentation

import mrf
from mrf.linear_chain import CRF

morphology = partial(parts_of_speech, morphology=True)
warnings.simplefilter("ignore", mrf.ConvergenceWarning)


def peer(**options):
    import sklearn_crfsuite

    return sklearn_crfsuite.CRF(**options)


def quality(task, crf):
    X, y = task(data_folder(), "test")
    if task is not chunking:
        return 100 * crf.score(X, y)
    from seqeval.metrics import f1_score

    return 100 * f1_score(y, list(map(list, crf.predict(X))))


def fit(make, task, options, copies=1):
    X, y = task(data_folder(), "train")
    crf, X, y = make(**options), X * copies, y * copies
    start = time.perf_counter()
    memory, _ = peak_memory(lambda: crf.fit(X, y))
    seconds, log = time.perf_counter() - start, crf.training_log_.iterations
    return {
        "seconds": seconds,
        "iterations": len(log),
        "each": np.median([entry["time"] for entry in log[1:]]),
        "objective": log[-1]["loss"],
        "quality": quality(task, crf),
        "MB": memory // 10**6,
    }


def compare(task, options, jobs=(2,)):
    header("trainer", "s", "ratio", "iterations", "s each", "ratio", "objective", "test %", "MB")
    theirs = in_child(fit, peer, task, options)
    runs = {"sklearn-crfsuite": theirs}
    runs |= {f"mrf, {n} threads": in_child(fit, CRF, task, options | {"n_jobs": n}) for n in jobs}
    for name, run in runs.items():
        speeds = run["seconds"], theirs["seconds"] / run["seconds"], run["iterations"]
        answers = f"{run['objective']:.2f}", f"{run['quality']:.2f}", run["MB"]
        row(name, *speeds, run["each"], theirs["each"] / run["each"], *answers)
        assert run["objective"] <= theirs["objective"] * 1.0001, "a worse objective than the peer's"


def chunks_l2():
    compare(chunking, {"c2": 1.0}, jobs=(2, 1))


def chunks_l1():
    compare(chunking, {"c1": 0.1, "c2": 0.1, "max_iterations": 100}, jobs=(2, 1))


def chinese():
    compare(segmentation, {})


def french():
    compare(parts_of_speech, {})


def french_morphology():
    compare(morphology, {"max_iterations": 5})


def online():
    header("algorithm, 5 epochs", "peer s", "mrf s", "ratio", "peer %", "mrf %")
    X, y = parts_of_speech(data_folder(), "train")
    for algorithm in "l2sgd", "ap", "pa", "arow":
        models = peer(algorithm=algorithm, max_iterations=5), CRF(algorithm, max_iterations=5)
        theirs, ours = (best_time(partial(crf.fit, X, y), 1)[0] for crf in models)
        scores = (f"{quality(parts_of_speech, crf):.2f}" for crf in models)
        row(algorithm, theirs, ours, theirs / ours, *scores)


def prediction():
    header("task", "call", "peer tokens/s", "mrf tokens/s", "ratio")
    for task in chunking, segmentation, parts_of_speech:
        train, (X, _) = task(data_folder(), "train", 500), task(data_folder(), "test")
        models = peer().fit(*train), CRF().fit(*train)
        theirs, ours = (np.concatenate(list(crf.predict(X))) for crf in models)
        assert np.mean(theirs == ours) > 0.998
        short = [tokens[:8] for tokens in X[:500]]
        calls = {
            "predict": (X, lambda crf, X: crf.predict(X)),
            "predict_marginals": (X, lambda crf, X: crf.predict_marginals(X)),
            "predict, 8 tokens a call": (short, lambda crf, X: [crf.predict([x]) for x in X]),
            "predict_single, 8 tokens": (short, lambda crf, X: list(map(crf.predict_single, X))),
            "predict_marginals_single, 8 tokens": (
                short,
                lambda crf, X: list(map(crf.predict_marginals_single, X)),
            ),
        }
        for name, (inputs, call) in calls.items():
            times = [best_time(partial(call, crf, inputs), patience=0.5)[0] for crf in models]
            speeds = (f"{sum(map(len, inputs)) / seconds:,.0f}" for seconds in times)
            row(task.__name__, name, *speeds, times[0] / times[1])


def scaling():
    header("copies of CoNLL-2000", "s for each iteration", "MB")
    for copies in 1, 10:
        run = in_child(fit, CRF, chunking, {"max_iterations": 15}, copies)
        row(copies, run["each"], run["MB"])


if __name__ == "__main__":
    parts = chunks_l2, chunks_l1, chinese, french, french_morphology
    run_parts(*parts, online, prediction, scaling)
