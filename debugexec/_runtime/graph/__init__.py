"""Programs made of classic graph JSON and a kernel library."""
