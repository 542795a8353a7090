"""Reads CSV as people save it."""
