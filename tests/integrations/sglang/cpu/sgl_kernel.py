"""Test-only: stands in for SGLang's compiled kernels, which are published only for GPUs.

Any name or submodule can be imported from it, and raises if it is called.
"""

import sys
from importlib.machinery import ModuleSpec

__path__ = []


def __getattr__(name):
    if name.startswith("__") or name == "scalar_type":  # SGLang has a substitute for the latter
        raise AttributeError(name)

    def missing(*arguments, **options):
        raise NotImplementedError(f"the tests have no sgl_kernel.{name}")

    return missing


class _Submodules:
    def find_spec(self, name, path, target=None):
        if name.startswith("sgl_kernel.") and name != "sgl_kernel.scalar_type":
            return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__getattr__ = __getattr__


sys.meta_path.append(_Submodules())
