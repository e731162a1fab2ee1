"""Quantities as people read them."""


def figure(value: float) -> str:
    """Three significant digits, and never an exponent for what is large."""
    if value == 0:
        return "0"
    size = abs(value)
    return f"{value:,.0f}" if size >= 99.95 else f"{value:.{1 if size >= 9.995 else 2 if size >= 0.9995 else 3}f}"


def duration(microseconds: float) -> str:
    size = abs(microseconds)
    scale, unit = (1e6, "s") if size >= 1e6 else (1e3, "ms") if size >= 1e3 else (1, "µs")
    return f"{figure(microseconds / scale)} {unit}"


def size(nbytes: float) -> str:
    for scale, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if nbytes >= scale:
            return f"{figure(nbytes / scale)} {unit}"
    return f"{nbytes:.0f} B"
