"""Both kinds of compiled model as one list of kernel calls, on any device."""
