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
from mrf.linear_chain import CRF, Template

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


def made_up(sequences, length, labels):
    """Labels that tend to repeat, and words that tell them in part."""
    rng = np.random.default_rng(0)
    X, y = [], []
    for _ in range(sequences):
        path = np.cumsum(rng.integers(labels, size=length) * (rng.random(length) < 0.4)) % labels
        words = (20 * path + rng.integers(60, size=length)).tolist()
        X.append([{"word": str(w), "last": str(w % 7), "bias": 1.0} for w in words])
        y.append(list(map(str, path)))
    return X, y


def shapes():
    """Whole fits where threads cannot help."""
    header("sequences, length, labels", "algorithm", "peer ms", "mrf ms", "ratio", "iterations")
    for shape, options in [
        ((1, 20_000, 10), {"algorithm": "lbfgs"}),
        ((3, 6, 3), {"algorithm": "lbfgs"}),
        ((10, 12, 5), {"algorithm": "lbfgs"}),
        ((200, 15, 2), {"algorithm": "l2sgd", "max_iterations": 50, "period": 50}),
        ((200, 15, 2), {"algorithm": "ap"}),
    ]:
        models, data = (peer(**options), CRF(**options)), made_up(*shape)
        theirs, ours = (1e3 * best_time(partial(crf.fit, *data), 20, 0.5)[0] for crf in models)
        logs = [crf.training_log_.iterations for crf in models]
        counts = " / ".join(str(len(log)) for log in logs)
        row(shape, options["algorithm"], theirs, ours, theirs / ours, counts)
        if options["algorithm"] == "lbfgs":
            assert logs[1][-1]["loss"] <= logs[0][-1]["loss"] * 1.0001


def varying_transitions():
    """CRF++'s template on CoNLL-2000, with B lines that have macros. The peer has no such thing."""
    header("B lines", "weights", "s for each iteration", "predict, tokens/s", "marginals, tokens/s")
    folder = data_folder() / "conll2000"
    train, (X, _) = (mrf.io.read_corpus(folder / f"{part}.txt") for part in ("train", "test"))
    for lines in "", "B1:%x[0,1]", "B1:%x[0,1]\nB2:%x[-1,1]/%x[0,1]\nB3:%x[0,0]":
        template = Template((folder / "crfpp.template").read_text() + lines, min_count=3)
        crf = CRF(template=template, max_iterations=6).fit(*train)
        log, calls = crf.training_log_, (crf.predict, crf.predict_marginals)
        speeds = (sum(map(len, X)) / best_time(partial(call, X), 3)[0] for call in calls)
        each = np.median([entry["time"] for entry in log.iterations[1:]])
        name = ", ".join(["B", *lines.split()])
        row(name, log.featgen_num_features, each, *(f"{speed:,.0f}" for speed in speeds))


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
    run_parts(*parts, online, shapes, varying_transitions, prediction, scaling)
