"""Running a model a node at a time."""


class Step:
    """One node, just after it ran."""
