"""The second stage: from a `Schema` to its `Shape`. Start reading at `shapes`, then `normalise`."""
