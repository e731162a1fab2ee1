"""From an operator and an input dict to the Relax modules of its forward and backward passes."""
