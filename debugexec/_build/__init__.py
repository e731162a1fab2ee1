"""From a source model to a stock executable and its description."""
