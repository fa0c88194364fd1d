import argparse
import sys

from benchmarks import fidelity
from benchmarks.fidelity import records, reports
from guiderail import LLM


def main():
    parser = argparse.ArgumentParser(
        description=fidelity.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--records", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--only", choices=["records", "choices"])
    arguments = parser.parse_args()
    if arguments.records < 1:
        parser.error("--records must be at least 1")

    bench = reports.Bench(
        LLM(arguments.model, dtype="float32"), records.cases(arguments.records, arguments.seed)
    )
    is_unchanged = True
    if arguments.only != "choices":
        bench.report_fields()
        is_unchanged = bench.report_changes()
        bench.report_budgets()
    if arguments.only != "records":
        bench.report_choices()
    sys.exit(0 if is_unchanged else 1)


if __name__ == "__main__":
    main()
