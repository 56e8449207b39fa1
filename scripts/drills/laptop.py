"""The laptop's recipe."""

from pathlib import Path

from .common import check_outputs, finish, prepare, start


def drill() -> None:
    prepare("laptop", files=2, features=10)
    Path("scratch").mkdir()
    steps = "for step in train predict report; do dboost $step --config job.toml; done"
    finish(start("job", "sh", "-ec", steps))
    check_outputs()
