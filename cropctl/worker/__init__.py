"""What a worker does, wherever it runs.

pictures -> opening -> making -> tasks
"""
