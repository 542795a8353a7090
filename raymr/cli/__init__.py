"""The `raymr` command."""
