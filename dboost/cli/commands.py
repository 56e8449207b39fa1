"""The subcommands of `dboost`, each of which calls one public function."""

import json
import math
import os
import time
from dataclasses import asdict
from typing import Any

import click

import dboost
from dboost.cli.config import CONFIG_PATH
from dboost.cli.options import PATH, cluster_of, common_flags, given, job_flags, parameter_flags, runtime_of
from dboost.errors import StorageError
from dboost.params import (
    GROUPS,
    ColumnParams,
    CvParams,
    ReasonParams,
    RowParams,
    RuntimeParams,
    TuneParams,
    ValidRowParams,
)

_data = click.argument("data", nargs=-1, required=True, type=PATH)
_model = click.argument("model", type=PATH)
_valid = click.option(
    "--valid",
    multiple=True,
    type=PATH,
    metavar="DATA|SHARE",
    help="Validation data, or the share to hold out.",
)
_keep = click.option(
    "--keep", multiple=True, metavar="COL", help="A column to copy to the output.  [repeatable]"
)
_overwrite = click.option("--overwrite", is_flag=True, help="Replace the folder even if it holds other data.")
_by = click.option("--by", metavar="COL", help="Score each value of this column by itself.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(dboost.__version__)
def commands() -> None:
    """Gradient-boosted trees on data larger than memory. DATA is one or more files, folders, globs or URLs."""


@commands.command()
@_data
@click.option("--out", required=True, type=PATH, metavar="FILE", help="Where to save the model.")
@_valid
@job_flags(*GROUPS)
def train(data: tuple[str, ...], out: str, valid: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Train a model on DATA."""
    from dboost.runtime.session import Session
    from dboost.storage.models import save_model
    from dboost.storage.outputs.files import output_location
    from dboost.storage.timings import save_timings, timings_file
    from dboost.training.driver.loop import describe

    started, runtime = time.monotonic(), runtime_of(flags)
    location = output_location(out, runtime.storage_options)
    # An interrupted fit is saved under another name, so that it never replaces or passes for a finished model.
    interrupted = output_location(f"{out.removesuffix('.json')}.interrupted.json", runtime.storage_options)
    with cluster_of(flags) as client, Session(client, runtime) as session:
        opened, held = _open_for_fit(
            session, data, valid, flags, location, timings_file(location), interrupted
        )
        try:
            model = dboost.train(opened, valid=held, client=session, **given(flags))
        except KeyboardInterrupt as interruption:
            if (so_far := getattr(interruption, "model", None)) and not flags["checkpoint"]:
                save_model(so_far.ensemble, interrupted)
                click.echo(f"Saved the rounds so far as {interrupted.name}.", err=True)
            raise
        model.save(out, runtime.storage_options)
    seconds = time.monotonic() - started
    timings = model.timings | {"Starting and saving": seconds - sum(model.timings.values())}
    try:
        save_timings(location, model.ensemble, timings)
    except StorageError as error:  # The model is saved, so the job has succeeded.
        click.echo(f"The report will lack the times. {error}", err=True)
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
        "seconds": round(seconds, 3),
        "origin": model.origin and asdict(model.origin),
    }
    _print(result, f"Saved {name}. Round {best}: {describe(scores)}", as_json)


@commands.command()
@_model
@_data
@click.option("--out", required=True, type=PATH, metavar="FOLDER", help="Where to write Parquet files.")
@_keep
@click.option("--contributions", is_flag=True, help="Add each row's SHAP values.")
@_overwrite
@job_flags(ReasonParams, RowParams, RuntimeParams)
def predict(model: str, data: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Write MODEL's predictions for DATA."""
    name = _check_output(flags["out"], flags)
    with cluster_of(flags) as client:
        rows = dboost.predict(model, list(data), client=client, **given(flags))
    _print({"out": name, "rows": rows}, f"Wrote {rows:,} predictions to {name}.", as_json)


@commands.command()
@_model
@_data
@click.option("--metric", "metrics", multiple=True, help="By default the objective's.  [repeatable]")
@click.option(
    "--target", multiple=True, metavar="COL", help="The labels; by default as in training.  [repeatable]"
)
@click.option("--group", metavar="COL", help="Each row's query; by default the column that training used.")
@click.option("--weight", metavar="COL", help="Row weights; by default the column that training used.")
@click.option("--event", metavar="COL", help="Whether each time was observed; by default as in training.")
@click.option("--positive-class", metavar="LABEL", help="The class to look for; by default as in training.")
@_by
@job_flags(RowParams, RuntimeParams)
def evaluate(model: str, data: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Score MODEL on labelled DATA."""
    from dboost.reports.text import printable

    with cluster_of(flags) as client:
        scores = dboost.evaluate(model, list(data), client=client, **given(flags))
    if flags["by"] is None:
        _print(scores, "\n".join(f"{name} {score:.6g}" for name, score in scores.items()), as_json)
        return
    lines = [
        f"{printable(value)}: {', '.join(f'{name} {score:.6g}' for name, score in own.items())}"
        for value, own in scores.items()
    ]
    segments = [{"value": value, "metrics": own} for value, own in scores.items()]
    _print({"by": flags["by"], "segments": segments}, "\n".join(lines), as_json)


@commands.command()
@_data
@click.option("--out", type=PATH, metavar="FOLDER", help="Where to write out-of-fold predictions, if wanted.")
@_keep
@_overwrite
@job_flags(CvParams, *(group for group in GROUPS if group is not ValidRowParams))
def cv(data: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Cross-validate on DATA, which is read and binned once."""
    if flags["out"]:
        _check_output(flags["out"], flags)
    with cluster_of(flags) as client:
        found = dboost.cv(list(data), client=client, **given(flags))
    lines = [
        f"{name} {found.mean[name]:.6g} ± {found.std[name]:.2g}; by fold: {', '.join(f'{x:.6g}' for x in scores)}"
        for name, scores in found.scores.items()
    ]
    result = {
        "scores": found.scores,
        "mean": found.mean,
        "std": found.std,
        "best_iterations": found.best_iterations,
    }
    _print(result, "\n".join(lines), as_json)


@commands.command()
@_data
@click.option("--out", type=PATH, metavar="FILE", help="Where to save the model, if it is wanted.")
@_valid
@job_flags(TuneParams, *GROUPS)
def tune(data: tuple[str, ...], out: str | None, valid: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Search for the best parameters on DATA, for 60 s by default. Those that are given stay fixed."""
    from dboost.runtime.session import Session
    from dboost.storage.outputs.files import output_location

    runtime = runtime_of(flags)
    locations = [output_location(out, runtime.storage_options)] if out else []
    with cluster_of(flags) as client, Session(client, runtime) as session:
        opened, held = _open_for_fit(session, data, valid, flags, *locations)
        found = dboost.tune(opened, valid=held, client=session, **given(flags))
        if out:
            found.model.save(out, runtime.storage_options)
    name = locations[0].name if out else None
    # The URL of an init_model may be secret.
    chosen = {key: value for key, value in found.parameters.items() if key != "init_model"}
    result = {"model": name, "parameters": chosen, "trials": [asdict(trial) for trial in found.trials]}
    lines = [
        f"After {len(found.trials)} trials:",
        *(f"  {key} = {json.dumps(x)}" for key, x in chosen.items()),
    ]
    _print(result, "\n".join([*lines, *([f"Saved {name}."] if name else [])]), as_json)


@commands.command()
@_data
@job_flags(RowParams, ColumnParams, RuntimeParams)
def inspect(data: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Show how training would read DATA."""
    with cluster_of(flags) as client:
        found = dboost.inspect(list(data), client=client, **given(flags))
    _print(asdict(found), str(found), as_json)


@commands.command()
@_model
@click.option("--out", required=True, type=PATH, metavar="FILE", help="Where to write the HTML page.")
@click.option(
    "--data",
    multiple=True,
    type=PATH,
    metavar="DATA",
    help="Data to judge and explain the model on.  [repeatable]",
)
@_by
@job_flags(RowParams, RuntimeParams)
def report(model: str, data: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Write one self-contained page about MODEL."""
    name = _check_output(flags["out"], flags)
    with cluster_of(flags) as client:
        dboost.report(model, data=list(data) or None, client=client, **given(flags))
    _print({"out": name}, f"Wrote {name}.", as_json)


@commands.command()
@_model
@click.option("--out", required=True, type=PATH, metavar="FILE", help="Where to write the file.")
@click.option(
    "--format", required=True, type=click.Choice(["xgboost", "onnx"]), help="XGBoost's JSON, or ONNX."
)
@click.option("--encoded", is_flag=True, help="Take what Model.encode gives, which holds every feature.")
@click.option("--sparse/--no-sparse", default=None, help="Whether XGBoost will be given sparse matrices.")
@parameter_flags(RuntimeParams, only="storage_options")
@common_flags
def export(
    model: str, out: str, format: str, encoded: bool, sparse: bool | None, as_json: bool, **flags: Any
) -> None:
    """Write MODEL for XGBoost or ONNX Runtime."""
    name, options = _check_output(out, flags), runtime_of(flags).storage_options
    dboost.load(model, options).export(out, format, encoded=encoded, sparse=sparse, storage_options=options)
    _print({"out": name, "format": format}, f"Wrote {name}.", as_json)


def _open_for_fit(
    session: Any, data: tuple[str, ...], valid: tuple[str, ...], flags: dict[str, Any], *outputs: Any
) -> tuple[Any, Any]:
    """Open the data and the validation data, and refuse outputs that would replace them. The model's is first."""
    from dboost.api.selection import Selection
    from dboost.storage.outputs.files import check_writable

    opened, held = Selection(given(flags)).open(list(data), session.open), _share_or_paths(valid)
    held = session.open(held) if isinstance(held, list) else held
    session.footprint.files += _settings_files()
    for file in outputs:
        session.footprint.check_output(file)
    if outputs:
        check_writable(outputs[0])
    return opened, held


def _check_output(out: str, flags: dict[str, Any]) -> str:
    """Refuse an output that would remove the command's settings. Return its name, without any credentials."""
    from dboost.storage.outputs.files import output_location
    from dboost.storage.outputs.footprint import Footprint

    location = output_location(out, runtime_of(flags).storage_options)
    Footprint(_settings_files()).check_output(location)
    return location.name


def _settings_files() -> list[str]:
    context = click.get_current_context()
    paths = context.meta.get(CONFIG_PATH), context.params.get("scheduler_file")
    return [os.path.abspath(path) for path in paths if path]


def _share_or_paths(values: tuple[str, ...]) -> Any:
    try:
        (share,) = map(float, values)
    except ValueError:
        return list(values) or None
    return share


def _print(result: dict[str, Any], text: str, as_json: bool) -> None:
    click.echo(json.dumps(_without_nan(result), default=str) if as_json else text)


def _without_nan(value: Any) -> Any:
    """Replace NaN, which JSON lacks, by None. The AUC of rows that are all of one class is NaN."""
    if isinstance(value, list):
        return list(map(_without_nan, value))
    if isinstance(value, dict):
        return {name: _without_nan(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
