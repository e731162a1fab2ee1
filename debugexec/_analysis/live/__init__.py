"""Answers about a live run: its entries, one route in detail, what grows, and two runs call by call."""
