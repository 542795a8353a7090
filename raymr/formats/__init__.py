"""Lists, splits, reads and writes each file format."""
