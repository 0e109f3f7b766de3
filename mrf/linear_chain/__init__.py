"""Linear-chain conditional random fields, from the textbook's three forms to a fast tagger."""

from mrf.linear_chain.chain import Chain, ChainBatch

__all__ = ["Chain", "ChainBatch"]
