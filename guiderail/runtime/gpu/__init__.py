"""The Triton runtime. Its modules import Triton, so they are loaded only where it is used."""
