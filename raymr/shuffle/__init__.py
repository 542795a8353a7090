"""Key codes, partitioning, the Sorter and segments. Arrow in, Arrow out."""
