"""The last stage: from shapes to the nodes of a program. Start reading at `values`."""
