"""Whether one build is slower than another."""
