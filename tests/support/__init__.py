"""What several test files share. At import time, nothing here may need more than the `test` extra."""
