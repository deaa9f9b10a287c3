# yaml-language-server: $schema=schema.json
# Overlapping patches with their masks, for segmentation.
input:
  images: ../sample_data/images
  masks: {path: ../sample_data/masks, fill: 255}
steps:
  - tile: {size: 128, overlap: 25%}
output:
  path: ../out/patches
  split: {train: 0.75, val: 0.25}
  keep_empty: 0.1
