"""A location's name, which messages show, holds no credentials."""

import pytest

from dboost.storage.locations import Location


class Remote:
    def unstrip_protocol(self, path):
        return path


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("s3://key:se/cr+et@bucket/a.csv", "s3://bucket/a.csv"),
        ("zip://a.csv::s3://key:se/cret@bucket/a.zip", "zip://a.csv::s3://bucket/a.zip"),
        ("s3://bucket/day=1:2/a@b.csv", "s3://bucket/day=1:2/a@b.csv"),
        ("http://localhost:8000/a@b.csv", "http://localhost:8000/a@b.csv"),
    ],
)
def test_a_password_with_slashes_is_dropped_and_a_path_is_kept(url, name):
    assert Location(Remote(), url).name == name
