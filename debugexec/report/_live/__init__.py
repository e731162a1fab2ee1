"""The report on a live run: its sentences, its JSON, its trace and its page, around the usual table."""
