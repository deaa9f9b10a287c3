"""The Python API. `cropctl/__init__.py` imports each name from its module on first use."""
