"""Linear-chain conditional random fields, from the textbook's three forms to a fast tagger."""

from mrf.linear_chain.chain import Chain, ChainBatch
from mrf.linear_chain.checkpoint import Checkpoint
from mrf.linear_chain.constraints import START, STOP
from mrf.linear_chain.crf import CRF
from mrf.linear_chain.parametric import ParametricCRF
from mrf.linear_chain.template import Template

__all__ = ["CRF", "START", "STOP", "Chain", "ChainBatch", "Checkpoint", "ParametricCRF", "Template"]
