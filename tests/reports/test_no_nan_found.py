"""A summary says that it looked for NaN and found none."""

import numpy as np
import pytest
from support.dumps import write_dump

from debugexec import report


@pytest.mark.parametrize(
    ("value", "said"),
    [(1, ["No NaN or Inf was found in the 2 nodes."]), (-np.inf, ["No NaN was found in the 2 nodes."]), (np.nan, [])],
)
def test_the_table_gives_the_all_clear_only_where_it_is_due(tmp_path, value, said):
    table = report.summarize(write_dump(tmp_path, [{}, {"value": np.float32([value])}])).table()
    assert [line for line in table.splitlines() if line.startswith("No NaN")] == said
