"""The little that kernels need beyond numba: structs, growing vectors, hash tables and a cache."""
