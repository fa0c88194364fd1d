"""The declared ranges, against the oldest versions that are tested and against what the hosts pin."""

import re
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import guiderail
from guiderail import GuiderailError

ROOT = Path(__file__).parent.parent
# Of our dependencies, the releases that each host's package metadata pins, or else the lowest that it admits.
PINS = {
    "TensorRT-LLM 1.2.1": "numpy 1.26.4, torch 2.9.1, transformers 4.57.3, triton 3.5.1",
    "TensorRT-LLM 1.4.0rc1": "click 8.4.2, numpy 2.0.0, torch 2.14.0, transformers 5.5.4, triton 3.8.0",
    "SGLang 1.0.1": "numba 0.65.1, torch 2.15.0, transformers 5.19.0",
}


def declared():
    """The dependencies and the `gpu` extra, by name."""
    text = (ROOT / "pyproject.toml").read_text("utf-8")
    lists = (
        re.search(r"^dependencies = \[.*?^\]", text, re.M | re.S)[0] + re.search("^gpu = .*", text, re.M)[0]
    )
    return {one.name: one.specifier for one in map(Requirement, re.findall('"([^"]+)"', lists))}


def test_the_oldest_environment_has_the_bottom_of_every_range():
    lines = re.findall(r"^([\w-]+)==([\d.]+)", (ROOT / ".ci" / "oldest.txt").read_text("utf-8"), re.M)
    oldest = {name: Version(version) for name, version in lines}
    for name, specifier in declared().items():
        assert [Version(part.version) for part in specifier if part.operator == ">="] == [oldest[name]], name


@pytest.mark.parametrize("host", PINS)
def test_the_ranges_admit_what_a_host_pins(host):
    for name, version in map(str.split, PINS[host].split(", ")):
        assert version in declared()[name], name


def test_the_embedded_engine_says_when_transformers_is_too_old(monkeypatch):
    if Version(metadata.version("transformers")) >= Version("5.16.1"):
        from guiderail.engine.backends.embedded import loading

        # transformers may since have put another object in its place in `sys.modules`.
        monkeypatch.setattr(loading.transformers, "__version__", "5.5.4")
    with pytest.raises(GuiderailError, match=r"needs transformers 5\.16\.1 or later, and \d\S+ is installed"):
        guiderail.LLM("any model")
