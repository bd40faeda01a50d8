"""`EntityHistory`: features from each entity's earlier events."""

from .entity_history import EntityHistory

__all__ = ["EntityHistory"]
