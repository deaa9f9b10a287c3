configs:
- config_name: default
  data_files:
  - split: train
    path:
    - shard-*.tar
dataset_info:
  features:
  - name: cls
    dtype:
      class_label:
        names:
        - '0'
        - '2'
        - '3'
  - name: json
    dtype: json
  - name: png
    dtype: image
  - name: txt
    dtype: string
  - name: __key__
    dtype: string
  - name: __url__
    dtype: string
