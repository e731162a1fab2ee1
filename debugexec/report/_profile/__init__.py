"""The report on one dump: its rows, its sentences, its table, its JSON and its page."""
