"""A result as a `Sheet`, and one renderer of sheets for each format. `result.py` lists the formats."""
