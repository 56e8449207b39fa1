"""Finding a CSV file's dialect."""

from dataclasses import replace

import pytest

from dboost.errors import DataError
from dboost.storage.sources.csv.dialect import sniff
from dboost.storage.sources.csv.options import CsvOptions, Expected

OPTIONS, MISSING = CsvOptions.of({}, Expected()), ["", "NA"]


@pytest.mark.parametrize("sample", ["a,b\n1,-2.5e3\n,4\n", "a,b\r\n1,2\r\n\r\n3,4\r\n", "y\n1\n2\n"])
def test_plain_numbers_get_the_dialect_that_the_sniffer_finds(sample):
    assert sniff(sample, "a", OPTIONS, MISSING) == sniff(
        sample, "a", replace(OPTIONS, delimiter=","), MISSING
    )


def test_values_that_look_like_names_are_no_header():
    with pytest.raises(DataError, match="no header"):
        sniff("nan,inf\n1.5,2.5\n3.5,4.5\n", "a", OPTIONS, MISSING)
