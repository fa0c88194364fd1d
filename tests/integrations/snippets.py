"""The manual's snippets that need a host. `tests/test_docs.py` runs the others."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def snippets_with(line):
    """The source of each Python snippet in which a line starts with this pattern."""
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    manual = "\n".join(page.read_text("utf-8") for page in pages)
    snippets = re.findall(r"^```python\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)
    return [snippet for snippet in snippets if re.search(f"^(?:{line})", snippet, re.MULTILINE)]
