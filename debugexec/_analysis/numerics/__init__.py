"""Whether values agree, and where they first do not."""
