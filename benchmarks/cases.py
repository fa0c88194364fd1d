"""Cases: a constraint with texts that it must accept and reject."""

import hashlib
import json
import lzma
from pathlib import Path

SHIPPED = Path(__file__).parent.parent / "tests" / "data" / "reports.jsonl"


def load_cases(path=None, sample=None):
    """Cases as dicts (id, kind, spec, accept, reject, maybe options), shuffled so that any prefix is fair.

    `path` is a checkout of MaskBench, or a file with a case on each line (.jsonl or .jsonl.xz). Without
    one, the project's own few cases are used.
    """
    path = Path(path or SHIPPED)
    if path.is_dir():
        folder = next((inner for inner in (path / "maskbench/data", path / "data") if inner.is_dir()), path)
        cases = [_maskbench_case(file) for file in folder.glob("*.json")]
    else:
        with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8") as lines:
            cases = [json.loads(line) for line in lines]
    if not cases:
        raise SystemExit(f"{path} holds no cases")
    cases.sort(key=lambda case: hashlib.sha256(b"order:" + case["id"].encode()).digest())
    return cases[:sample]


def _maskbench_case(file):
    content = json.loads(file.read_text("utf-8"))
    case = {"id": file.stem, "kind": "json", "spec": content["schema"], "accept": [], "reject": []}
    for test in content.get("tests", ()):
        case["accept" if test["valid"] else "reject"].append(json.dumps(test["data"], ensure_ascii=False))
    return case
