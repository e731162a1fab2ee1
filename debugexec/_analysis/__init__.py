"""Answers worked out from dumps alone."""
