"""The cases that a command line asks for. It imports no TVM."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from debugexec._base import listing, suggestion
from debugexec.errors import InputError
from debugexec.opperf._cases import catalogue, input_dicts
from debugexec.opperf._cases.catalogue import CATALOGUE, CATEGORIES, Entry
from debugexec.opperf._suite import Case

_SPELLINGS = {"normalization": "normalisation"}


def choose(names: Sequence[str], categories: Sequence[str]) -> list[str]:
    """The named operators and then those of the categories; with neither, the whole catalogue."""
    categories = [_SPELLINGS.get(category, category) for category in categories]
    for category in categories:
        if category not in CATEGORIES:
            close = suggestion(category, CATEGORIES)
            raise InputError(f"There is no category {category!r}.{close} There are {listing(CATEGORIES, 12)}.")
    for name in names:
        _check_name(name)
    listed = [name for name, entry in CATALOGUE.items() if entry.category in categories or not (names or categories)]
    return list(dict.fromkeys([*names, *listed]))


def _check_name(name: str) -> None:
    path, colon, _ = name.rpartition(":")
    if colon and not Path(path).is_file():
        raise InputError(f"There is no file {path!r}. Name an operator of your own as FILE.py:FUNCTION.")
    if not colon and not name.startswith("relax.") and not catalogue.find(name):
        close = suggestion(name.rpartition(".")[2].lower(), CATALOGUE)
        raise InputError(
            f"The catalogue has no operator {name!r}.{close} `debugexec opperf --list` shows it. "
            "Name another of Relax's in full, as in relax.op.nn.dropout."
        )


def cases(names: Sequence[str], changes: input_dicts.InputDict) -> list[Case]:
    """`changes` replace parts of each operator's first default input."""
    found = []
    for name in names:
        entry = catalogue.find(name)
        if entry is None:
            found.append(Case(name, None, changes))
        else:
            found += [Case(name, entry.category, each) for each in _changed(entry, changes)]
    return found


def _changed(entry: Entry, changes: input_dicts.InputDict) -> Sequence[input_dicts.InputDict]:
    first = entry.inputs[0]
    return [{**first, **input_dicts.by_parameter(changes, list(first))}] if changes else entry.inputs


def catalogue_document(names: Sequence[str]) -> dict[str, Any]:
    operators = [
        {
            "op": entry.name,
            "function": f"relax.op.{entry.path}",
            "category": entry.category,
            "inputs": input_dicts.as_json(entry.inputs),
            "labels": [input_dicts.label(each) for each in entry.inputs],
        }
        for entry in filter(None, map(catalogue.find, names))
    ]
    return {"operators": operators}
