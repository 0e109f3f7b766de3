"""CRF training on two one-thread Dask workers, beside the same on two threads of one process."""

import os
import signal
import tempfile
import threading
import time
import warnings
from contextlib import contextmanager, suppress
from functools import partial

import dask.bag as db
import numpy as np
from distributed import Client, LocalCluster
from harness import data_folder, header, peak_memory, row, run_parts

import mrf
from mrf.linear_chain import CRF, Template

ITERATIONS = 15
warnings.simplefilter("ignore", mrf.ConvergenceWarning)


@contextmanager
def two_workers():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        client.run(CRF)  # so that importing is not timed
        yield client


def read(path):
    return list(zip(*mrf.io.read_corpus(path), strict=True))


def timed(fit):
    """The seconds before the first iteration and of a typical one, and the driver's megabytes."""
    start = time.perf_counter()
    memory, crf = peak_memory(fit)
    each = [entry["time"] for entry in crf.training_log_.iterations]
    before = time.perf_counter() - start - sum(each[1:])
    return before, float(np.median(each[1:])), memory // 10**6, crf


def compare(copies, min_count, all_labels):
    path = data_folder() / "conll2000" / "train.txt"
    text = path.with_name("crfpp.template").read_text()
    options = {"all_possible_states": all_labels, "max_iterations": ITERATIONS, "n_jobs": 2}
    new = partial(CRF, template=Template(text, min_count), **options)
    with two_workers() as client:
        pairs = db.from_sequence([str(path)] * copies, partition_size=1).map(read).flatten()
        if copies == 1:
            pairs = pairs.repartition(2)
        *there, found = timed(lambda: new().fit(pairs, client=client))

    def fit_here():
        X, y = zip(*(pair for _ in range(copies) for pair in read(path)), strict=True)
        return new().fit(X, y)

    *here, expected = timed(fit_here)
    difference = abs(found.objective_ / expected.objective_ - 1)
    assert difference < 1e-6
    weights = found.training_log_.featgen_num_features
    cells = [f"{a:.3g} / {b:.3g}" for a, b in zip(here[:2], there[:2], strict=True)]
    row(copies, f"{weights:,}", *cells, there[1] / here[1], f"{here[2]} / {there[2]}", difference)


def heading():
    header(
        "copies", "weights", "set-up, s: threads / workers", "iteration, s", "ratio",
        "driver's MB", "objectives differ by",
    )  # fmt: skip


def ten_copies():
    """The features that CRFsuite would choose."""
    heading()
    compare(10, 1, all_labels=False)


def ten_copies_crfpp():
    """The features of CRF++, with its cut-off of 3 for each copy."""
    heading()
    compare(10, 30, all_labels=True)


def ten_copies_all_features():
    heading()
    compare(10, 1, all_labels=True)


def one_copy():
    heading()
    compare(1, 1, all_labels=False)


def faults():
    """Whole fits on CoNLL-2000, each with a fault at an arbitrary moment of the training."""
    path = data_folder() / "conll2000" / "train.txt"
    template = Template(path.with_name("crfpp.template").read_text())
    new = partial(CRF, template=template, all_possible_states=False)
    pairs = db.from_sequence([str(path)]).map(read).flatten().repartition(4)
    expected = new().fit(*mrf.io.read_corpus(path))
    header("fit", "iterations", "objective", "differs by")

    def report(name, crf):
        difference = abs(crf.objective_ / expected.objective_ - 1)
        row(name, crf.n_iter_, f"{crf.objective_:.4f}", difference)
        assert difference < 1e-4

    report("local", expected)
    with two_workers() as client, tempfile.TemporaryDirectory() as folder:
        report("two workers", new().fit(pairs, client=client))
        victim, checkpoint = min(client.run(os.getpid).values()), os.path.join(folder, "first")
        during_training(checkpoint, os.kill, victim, signal.SIGKILL)
        report("a worker killed", new().fit(pairs, client=client, checkpoint=checkpoint))
        assert victim not in client.run(os.getpid).values()
        crf, checkpoint = new(), os.path.join(folder, "second")
        during_training(checkpoint, os.kill, os.getpid(), signal.SIGINT)
        with suppress(KeyboardInterrupt):
            crf.fit(pairs, client=client, checkpoint=checkpoint)
        assert crf.model_ is None
        report("interrupted and resumed", crf.fit(pairs, client=client, checkpoint=checkpoint))


def during_training(checkpoint, action, *arguments):
    def wait_and_act():
        while not os.path.exists(checkpoint):
            time.sleep(0.1)
        time.sleep(1)
        action(*arguments)

    threading.Thread(target=wait_and_act, daemon=True).start()


if __name__ == "__main__":
    run_parts(ten_copies, ten_copies_crfpp, ten_copies_all_features, one_copy, faults)
