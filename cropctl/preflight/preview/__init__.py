"""A picture of what a pipeline will do, drawn from the plans that a run executes.

choosing -> scene (mosaic, painting) -> sheet -> target

`drawing` uses the same parts to show labels on whole images.
"""
