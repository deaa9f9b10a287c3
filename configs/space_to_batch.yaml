# yaml-language-server: $schema=schema.json
# Four interleaved tiles an image. batch_to_space.yaml puts them back.
input: ../sample_data/images
steps:
  - space_to_batch: {block: 2}
output:
  path: ../out/space_to_batch
  format: webdataset
