# yaml-language-server: $schema=schema.json
# Low-resolution patches, each with the high-resolution patch of the same ground.
input:
  images: ../sample_data/low_res
  pairs: ../sample_data/images
steps:
  - tile: {size: 48, overlap: 8}
output:
  path: ../out/super_resolution
  format: npy
  layout: chw
  shuffle: true
