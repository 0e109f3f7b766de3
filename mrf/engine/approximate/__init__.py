"""Marginals and bounds on wide graphs: message passing, mean field, mini-buckets and sampling."""

from mrf.engine import prefer_build

prefer_build(__path__)
