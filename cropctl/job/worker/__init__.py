"""What a worker does, wherever it runs: one source becomes samples, and samples become one shard.

shard.py         `write_shard`, the task that an executor runs
worker.py        `Worker.open` picks the `OpenSource` for a source's content, and gives it the job's features
open_source.py   `OpenSource`: a source's pictures and its plan; also open_stack.py and open_tiles.py
pictures.py      `Picture`: one image, mask or pair, with its `info` and `load`
joined_bands.py  an image from several files; regridding.py brings any picture onto another grid
features/        what only some jobs have: labels, painted masks, thinning and so on
samples.py       `SampleMaker`: renders each sample, shows it to the features, and has it encoded
encoding.py      `Encoder`: pixels to bytes; stack_files.py orders the planes of a stack or a volume
"""
