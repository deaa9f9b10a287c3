configs:
- config_name: default
  data_files:
  - split: train
    path:
    - train/shard-*.tar
dataset_info:
  features:
  - name: cls
    dtype:
      class_label:
        names:
        - cat
  - name: json
    dtype: json
  - name: png
    dtype: image
  - name: mask.png
    dtype: image
  - name: pair.png
    dtype: image
  - name: __key__
    dtype: string
  - name: __url__
    dtype: string
