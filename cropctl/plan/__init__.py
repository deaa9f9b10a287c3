"""Plans the samples of an image from its header, and then renders their pixels.

Planning, which reads no pixel:

- `planner.py`: `Planner` takes a source through the steps, and returns a `Plan` of its samples.
- `samples.py`: `SamplePlan`, one sample with its key and its place in the source.
- `layers.py`: `Layer`, one picture of a sample. `Layer.after` says what each operation does to it.
- `recipes.py`: the functions that crop, resize and convert a layer's recipe.
- `joins.py`: how `untile` makes one sample of many.

Rendering:

- `render.py`: a `Recipe` is a `Stage` seen through a view, and `Renderer` turns it into pixels.
- `stages.py`: the stages that compute one picture from another.
- `join_stages.py`: the stages that make one picture of many.
- `instances.py`: the stage that gives each object of many tiles one id. `overlaps.py` compares the tiles.
- `id_evidence.py`: whether predicted ids are instances, which a plain `untile` must refuse.
- `calls.py`: the stage that runs a user's function, and its batches.
- `nodata.py`: which pixels hold data.
- `pixel_tests.py`: the tests of `filter` that need pixels.
"""
