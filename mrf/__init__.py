"""Markov random fields, factor graphs and conditional random fields on a compiled engine."""

from typing import TYPE_CHECKING

from mrf.lazy import lazy_names

if TYPE_CHECKING:
    from mrf import io as io
    from mrf import learning as learning
    from mrf import linear_chain as linear_chain
    from mrf import markov as markov
    from mrf import plot as plot
    from mrf import torch as torch
    from mrf.errors import ConvergenceWarning as ConvergenceWarning
    from mrf.errors import FormatError as FormatError
    from mrf.errors import IntractableError as IntractableError
    from mrf.errors import ModelError as ModelError
    from mrf.errors import MRFError as MRFError
    from mrf.errors import ZeroProbabilityError as ZeroProbabilityError
    from mrf.inference.auto import Auto as Auto
    from mrf.inference.dual_ascent import DualAscent as DualAscent
    from mrf.inference.enumeration import Enumerate as Enumerate
    from mrf.inference.exact import Exact as Exact
    from mrf.inference.expansion import Expansion as Expansion
    from mrf.inference.gibbs import Gibbs as Gibbs
    from mrf.inference.graph_cut import GraphCut as GraphCut
    from mrf.inference.importance import ImportanceSampling as ImportanceSampling
    from mrf.inference.local_search import LocalSearch as LocalSearch
    from mrf.inference.loopy import LoopyBP as LoopyBP
    from mrf.inference.loopy import TreeReweighted as TreeReweighted
    from mrf.inference.mean_field import MeanField as MeanField
    from mrf.inference.mini_bucket import MiniBucket as MiniBucket
    from mrf.inference.plans import Plan as Plan
    from mrf.inference.plans import plan as plan
    from mrf.inference.questions import infer as infer
    from mrf.inference.questions import log_partition as log_partition
    from mrf.inference.questions import marginal_map as marginal_map
    from mrf.inference.questions import most_probable as most_probable
    from mrf.inference.questions import sample as sample
    from mrf.inference.questions import top_k as top_k
    from mrf.inference.results import Posterior as Posterior
    from mrf.inference.results import Solution as Solution
    from mrf.model.builders import grid_edges as grid_edges
    from mrf.model.builders import grid_model as grid_model
    from mrf.model.builders import pairwise_model as pairwise_model
    from mrf.model.factor import Factor as Factor
    from mrf.model.factor_graph import FactorGraph as FactorGraph
    from mrf.model.potentials import Potts as Potts
    from mrf.model.potentials import TruncatedLinear as TruncatedLinear
    from mrf.model.potentials import TruncatedQuadratic as TruncatedQuadratic
    from mrf.model.random_field import MarkovRandomField as MarkovRandomField
else:
    __getattr__, __dir__, __all__ = lazy_names(
        __name__,
        {
            "errors": [
                "ConvergenceWarning",
                "FormatError",
                "IntractableError",
                "ModelError",
                "MRFError",
                "ZeroProbabilityError",
            ],
            "inference.auto": ["Auto"],
            "inference.dual_ascent": ["DualAscent"],
            "inference.enumeration": ["Enumerate"],
            "inference.exact": ["Exact"],
            "inference.expansion": ["Expansion"],
            "inference.gibbs": ["Gibbs"],
            "inference.graph_cut": ["GraphCut"],
            "inference.importance": ["ImportanceSampling"],
            "inference.local_search": ["LocalSearch"],
            "inference.loopy": ["LoopyBP", "TreeReweighted"],
            "inference.mean_field": ["MeanField"],
            "inference.mini_bucket": ["MiniBucket"],
            "inference.plans": ["Plan", "plan"],
            "inference.questions": [
                "infer",
                "log_partition",
                "marginal_map",
                "most_probable",
                "sample",
                "top_k",
            ],
            "inference.results": ["Posterior", "Solution"],
            "model.builders": ["grid_edges", "grid_model", "pairwise_model"],
            "model.factor": ["Factor"],
            "model.factor_graph": ["FactorGraph"],
            "model.potentials": ["Potts", "TruncatedLinear", "TruncatedQuadratic"],
            "model.random_field": ["MarkovRandomField"],
        },
        subpackages=["engine", "io", "learning", "linear_chain", "markov", "plot", "torch"],
    )

__version__ = "0.1.0"
