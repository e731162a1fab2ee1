"""One module for each source format, which turns it into Relax."""
