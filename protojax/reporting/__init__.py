"""Results, their files and their tables."""
