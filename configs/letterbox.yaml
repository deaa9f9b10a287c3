# yaml-language-server: $schema=schema.json
# Images fitted into a gray square with their objects, from COCO to YOLO.
input:
  images: ../sample_data/images
  labels: ../sample_data/instances.json
steps:
  - resize: {longer: 320}
  - pad: {square: true, fill: 114}
output:
  path: ../out/letterbox
  encode: jpeg
  labels: yolo
  split: {train: 0.75, val: 0.25}
