"""The shared service: a pool with a name, which outlives its clients."""
