"""Runs a planned job, on Ray or inline."""
