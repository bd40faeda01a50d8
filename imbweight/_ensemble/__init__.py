"""Train the ensembles of a bagger or a stack. See the manual's glossary for terms."""

from .context import EnsembleConfig
from .defaults import DefaultTrees
from .training import fit_ensembles

__all__ = ["DefaultTrees", "EnsembleConfig", "fit_ensembles"]
