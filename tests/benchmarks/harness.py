"""What the benchmarks share. Each is a script: `python tests/benchmarks/NAME.py [part ...]`."""

import multiprocessing
import os
import sys
import time
from pathlib import Path


def data_folder():
    if not os.environ.get("MRF_DATA"):
        sys.exit("Set MRF_DATA to the folder of public data (see docs/performance.md).")
    return Path(os.environ["MRF_DATA"])


def best_time(function, repeats=5, patience=2.0):
    """The least time of some calls, and the last result. It stops after `patience` seconds."""
    times = []
    while len(times) < repeats and sum(times) < patience:
        result = None  # its memory is free before the next call
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_memory(function):
    """How far a call raises the resident memory, in bytes, and its result. Linux only."""
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_bytes("VmRSS:")
    result = function()
    return _status_bytes("VmHWM:") - before, result


def in_child(function, *arguments, timeout=None):
    """The result of a call in a fresh process, or None if that dies or runs out of time."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_send_result, args=(sender, function, arguments))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(timeout) else None
    except EOFError:
        return None
    finally:
        child.kill()
        child.join()


def row(*cells):
    """Print a row of a Markdown table."""
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def run_parts(*parts):
    """Run the functions named on the command line, or all of them."""
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        if name not in by_name:
            sys.exit(f"The parts are: {', '.join(by_name)}")
        by_name[name]()


def _send_result(sender, function, arguments):
    sender.send(function(*arguments))


def _status_bytes(field):
    words = Path("/proc/self/status").read_text().split()
    return 1024 * int(words[words.index(field) + 1])
