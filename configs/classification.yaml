# yaml-language-server: $schema=schema.json
# A folder for each class, into shuffled WebDataset shards of 224-pixel JPEGs.
input: ../sample_data/images
steps:
  - resize: {shorter: 256}
  - central_crop: {size: 224}
  - convert: {color: rgb}
output:
  path: ../out/classification
  format: webdataset
  encode: jpeg
  quality: 90
  split: {train: 0.75, val: 0.25}
  shuffle: true
