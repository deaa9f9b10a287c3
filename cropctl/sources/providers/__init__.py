"""One provider for each kind of input."""
