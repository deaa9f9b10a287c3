"""The only Numba. Importing it is slow, so callers import a kernel's module when they first need it."""
