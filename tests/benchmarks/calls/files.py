"""Reading and writing. The size is the number of variables."""

from functools import partial

from calls.models import named_chain

import mrf


def calls(size, folder):
    model, found = named_chain(size), {}
    for suffix in ("mrf", "uai", "fg"):
        path = folder / f"model.{suffix}"
        found[f"`write_model`, `.{suffix}`"] = partial(mrf.io.write_model, model, path)
        found[f"`read_model`, `.{suffix}`"] = partial(mrf.io.read_model, path)
    return found
