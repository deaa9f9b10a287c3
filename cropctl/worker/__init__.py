"""What a worker does, wherever it runs: one source becomes samples, and samples become one shard.

shard.write_shard -> Worker.open -> making.make_samples -> encoding.Encoder -> a ShardWriter
"""
