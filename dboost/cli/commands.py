"""The commands."""

import json
import math
import time
from typing import Any

import click

import dboost
from dboost.cli.options import Where, cluster_flags, given, json_flag, parameter_flags
from dboost.params import GROUPS, Running

_data = click.argument("data", nargs=-1, required=True)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(dboost.__version__)
def commands() -> None:
    """Gradient-boosted trees on data larger than memory. DATA is one or more files, folders, globs or URLs."""


@commands.command()
@_data
@click.option("--out", required=True, metavar="FILE", help="Where to save the model.")
@click.option(
    "--valid", multiple=True, metavar="DATA|SHARE", help="Validation data, or the share to hold out."
)
@parameter_flags(*GROUPS)
@cluster_flags
@json_flag
def train(data: tuple[str, ...], out: str, valid: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Train a model on DATA."""
    from dboost.api.training import plan_job, train_job
    from dboost.storage.outputs import check_apart, check_writable, output_location
    from dboost.training.loop import describe

    started, where = time.monotonic(), Where(flags)
    job, running = plan_job(list(data), _validation(valid), given(flags))
    check_apart(location := output_location(out, running.storage_options), job.sources.values())
    check_writable(location)
    with where.client() as client:
        model = train_job(job, running, client)
        model.save(out, running.storage_options)
    best, name = model.best_iteration, location.name
    scores = {
        dataset: {metric: xs[best - 1] for metric, xs in named.items()}
        for dataset, named in model.history.items()
    }
    result = {
        "model": name,
        "objective": model.parameters["objective"],
        "rounds": len(model.ensemble.rounds),
        "best_iteration": best,
        "metrics": scores,
        "seconds": round(time.monotonic() - started, 3),
    }
    _print(result, f"Saved {name}. Round {best}: {describe(scores)}", as_json)


@commands.command()
@click.argument("model")
@_data
@click.option("--out", required=True, metavar="FOLDER", help="Where to write Parquet files.")
@click.option("--keep", multiple=True, metavar="COL", help="A column to copy to the output.  [repeatable]")
@click.option("--overwrite", is_flag=True, help="Replace the folder even if it holds other data.")
@parameter_flags(Running)
@cluster_flags
@json_flag
def predict(model: str, data: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Write MODEL's predictions for DATA."""
    from dboost.storage.outputs import output_location

    with Where(flags).client() as client:
        rows = dboost.predict(model, list(data), client=client, **given(flags))
    name = output_location(flags["out"], given(flags).get("storage_options")).name
    _print({"out": name, "rows": rows}, f"Wrote {rows:,} predictions to {name}.", as_json)


@commands.command()
@click.argument("model")
@_data
@click.option("--metric", "metrics", multiple=True, help="By default the objective's.  [repeatable]")
@click.option("--target", metavar="COL", help="The labels; by default the column that training used.")
@click.option("--weight", metavar="COL", help="Row weights; by default the column that training used.")
@parameter_flags(Running)
@cluster_flags
@json_flag
def evaluate(model: str, data: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Score MODEL on labelled DATA."""
    with Where(flags).client() as client:
        scores = dboost.evaluate(model, list(data), client=client, **given(flags))
    _print(scores, "\n".join(f"{name} {score:.6g}" for name, score in scores.items()), as_json)


def _validation(values: tuple[str, ...]) -> Any:
    try:
        (share,) = map(float, values)
    except ValueError:
        return list(values) or None
    return share


def _print(result: dict[str, Any], text: str, as_json: bool) -> None:
    click.echo(json.dumps(_without_nan(result)) if as_json else text)


def _without_nan(value: Any) -> Any:
    """JSON has no NaN, which is the AUC of rows that are all of one class."""
    if isinstance(value, dict):
        return {name: _without_nan(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
