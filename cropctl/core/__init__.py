"""What every layer may use: types, limits, parameter parsing, and the calls to the operating system."""
