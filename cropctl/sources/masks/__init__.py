"""What must be the same for all of a job's masks. Where the pipeline leaves it open, some masks decide.

rules       settles the job's `MaskRules`, from the modules below
survey      reads a few masks from all over the set
fill        the value for padding, and for pixels that nobody has labelled
jpegs       the classes of masks that are JPEGs
objections  the errors for masks that need a map, and for a map that does not fit
"""
