"""What the front end counts. vLLM serves Prometheus' default registry at /metrics, and so these too."""

from __future__ import annotations

from prometheus_client import Counter, Histogram

REQUESTS = Counter("guiderail_requests", "Requests admitted with a constraint or processor.", ["route"])
REFUSALS = Counter("guiderail_refusals", "Requests that guiderail refused.")
CACHE_HITS = Counter("guiderail_cache_hits", "Requests whose constraint was compiled already.")
COMPILE_SECONDS = Histogram(
    "guiderail_compile_seconds",
    "Time to compile a new constraint.",
    buckets=(0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10),
)
CHANGED_BY_BUDGET = Counter(
    "guiderail_budget_changed_outputs",
    "Outputs that max_tokens steered to an early end, or cut off before their end.",
    ["how"],
)

# A series that starts at 0 has a rate from its first event on.
for route in ("bitmasks", "logits"):
    REQUESTS.labels(route)
for how in ("steered", "cut_off"):
    CHANGED_BY_BUDGET.labels(how)
