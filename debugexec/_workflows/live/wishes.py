"""The arguments that `attach` and `debugexec run` share."""

import re

from debugexec._measure.live.plan import Wishes
from debugexec.errors import InputError


def parse(watch: object, capture: object) -> Wishes:
    if watch not in (True, False):
        raise InputError(f"watch must be True or False, not {watch!r}.")
    if capture is None:
        return Wishes(bool(watch))
    if capture == "nan":
        return Wishes(True, capture_first_nan=True)
    if isinstance(capture, str) and (call := re.fullmatch(r"(.+):([0-9]{1,18})", capture)):
        return Wishes(bool(watch), (call[1], int(call[2])))
    raise InputError(
        f"capture must be a function and a call counted from 0, such as 'decode:137', or 'nan', not {capture!r}."
    )
