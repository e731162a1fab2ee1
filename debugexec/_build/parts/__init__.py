"""Cutting a Relax function into modules of a few bindings, and saving those."""
