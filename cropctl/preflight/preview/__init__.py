"""A picture of what a pipeline will do, drawn from the plans that a run executes.

choosing -> scene (mosaic, painting) -> sheet -> target
"""
