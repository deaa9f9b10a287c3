"""Finds the images that are copies of one another, even resized or recompressed.

groups        does it all, for a job's sources
fingerprints  reduces an image to a digest and a thumbnail
kept          keeps fingerprints between runs
matching      groups fingerprints, in time that grows about as their number does
"""
