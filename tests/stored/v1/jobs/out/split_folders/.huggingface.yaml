configs:
- config_name: default
  data_files:
  - split: train
    path:
    - shard-*.tar
dataset_info:
  features:
  - name: json
    dtype: json
  - name: png
    dtype: image
  - name: __key__
    dtype: string
  - name: __url__
    dtype: string
