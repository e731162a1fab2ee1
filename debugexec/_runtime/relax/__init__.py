"""Programs that run on the Relax VM."""
