"""From each sequence's state to its mask and boosts on the logits."""

from guiderail.runtime.runtime import Runtime

__all__ = ["Runtime"]
