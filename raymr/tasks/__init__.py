"""Plans a job into stages and runs one attempt. The only package that calls user code."""
