"""Files by path, whether they are on this node, on another, or in an object store."""
