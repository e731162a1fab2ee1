"""Plain frozen types that every other layer shares."""
