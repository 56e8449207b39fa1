"""Refusing, by name, the user's columns that a format cannot hold."""

from collections.abc import Iterable

from dboost.errors import ModelError

Obstacle = tuple[str, str]
"""A column, and why a format cannot hold it."""


def refuse(title: str, obstacles: Iterable[Obstacle]) -> None:
    """Raise a `ModelError` that lists the obstacles, if there are any. `title` is the format's name."""
    by_reason: dict[str, list[str]] = {}
    for column, reason in sorted(set(obstacles)):
        by_reason.setdefault(reason, []).append(repr(column))
    if by_reason:
        listed = "; ".join(f"{', '.join(columns)} ({reason})" for reason, columns in by_reason.items())
        raise ModelError(
            f"{title} cannot hold {listed}. "
            "Export with encoded=True (--encoded), and give that model what Model.encode returns."
        )
