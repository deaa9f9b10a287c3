# yaml-language-server: $schema=schema.json
# A folder for each class, into shuffled WebDataset shards of 224-pixel JPEGs.
input:
  images: ../sample_data/images
  classes: folders
steps:
  - central_crop: {fraction: 0.875}
  - resize: {size: 224}
  - convert: {color: rgb}
output:
  path: ../out/classification
  format: webdataset
  encode: jpeg
  quality: 90
  split: {train: 0.75, val: 0.25}
  shuffle: true
