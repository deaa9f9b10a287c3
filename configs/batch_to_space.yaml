# yaml-language-server: $schema=schema.json
# Restores the images of space_to_batch.yaml, bit for bit. Run that first.
input: ../out/space_to_batch
steps:
  - batch_to_space
output: ../out/batch_to_space
