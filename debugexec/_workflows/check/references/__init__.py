"""The source framework's own answer for every tensor of a model."""
