"""Mappers, combiners and reducers that are commands, as in Hadoop Streaming."""
