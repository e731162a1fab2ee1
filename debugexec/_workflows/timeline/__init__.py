"""`Timeline`: the user's spans and a model's nodes on one clock."""
