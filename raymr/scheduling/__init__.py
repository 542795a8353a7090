"""Decides who runs what. Pure: events and the time in, decisions out."""
