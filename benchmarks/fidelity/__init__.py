"""Whether constrained answers are true as well as valid, beside XGrammar.

    python -m benchmarks.fidelity [--records 12] [--seed 0] [--model NAME] [--only records|choices]

Everything is greedy, in float32, on the embedded engine, where XGrammar's masks are a logits processor.
The exit status is 1 if guiderail changed an answer that was valid without a constraint.
"""
