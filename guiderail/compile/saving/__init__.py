"""Saved machines. docs/saved-machines.md describes the format, which every later release must read."""
