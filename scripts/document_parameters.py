"""Prints docs/parameters.md, from the parameters' one definition."""

from dataclasses import fields

from dboost import params

INTRODUCTION = """# Parameters

These are keywords of `train` and `cv`, and flags of the command line: `max_depth` is `--max-depth`. There, a
mapping or nested list is JSON, a list is a repeated flag, and `none` is `None`. `scripts/document_parameters.py`
writes this page."""
HEADINGS = {
    params.ColumnParams: "Columns",
    params.TreeParams: "Objective and trees",
    params.ResumeParams: "Continuing a model or a job",
    params.MonitorParams: "Metrics and early stopping",
    params.RuntimeParams: "Memory, workers and storage",
    params.RowParams: "Rows",
    params.ValidRowParams: "Validation rows",
    params.CvParams: "Cross-validation",
    params.TuneParams: "Tuning",
}


def main() -> None:
    print(INTRODUCTION)
    for group in (*params.GROUPS, params.CvParams, params.TuneParams):
        print(
            f"\n## {HEADINGS[group]}\n\n{group.__doc__}\n\n| Name | Default | Takes | Meaning |\n|---|---|---|---|"
        )
        for spec in fields(group):
            default = "" if spec.default in (None, ()) else f"`{spec.default!r}`"
            print(
                f"| `{spec.name}` | {default} | {spec.metadata['kind'].expected} | {spec.metadata['help']} |"
            )


if __name__ == "__main__":
    main()
