import numpy as np
from support import classic_builds
from tvm import relay

import debugexec


def test_an_index_past_the_end_is_found_in_a_relay_build():
    data, rows = relay.var("data", shape=(6, 4)), relay.var("rows", shape=(2,), dtype="int32")
    lib = classic_builds.build([data, rows], relay.take(relay.nn.softmax(data), rows, axis=0, mode="fast"))
    report = debugexec.sanitize(lib, {"data": classic_builds.values(6, 4), "rows": np.array([6, 1], "int32")})
    assert [(each["kind"], each["bad_index"]["value"]) for each in report.findings] == [("read_outside", 6)]
    assert report.to_dict()["examined"] == 2
