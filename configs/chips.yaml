# yaml-language-server: $schema=schema.json
# One classification sample for each labelled object.
input:
  images: ../sample_data/images
  labels: ../sample_data/instances.json
steps:
  - box_crop: {boxes: labels, margin: 10%, size: 64}
output:
  path: ../out/chips
  format: webdataset
