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
  - name: npy
    list:
      list:
        list:
          list: int16
  - name: mask.npy
    list:
      list:
        list:
          list: uint8
  - name: __key__
    dtype: string
  - name: __url__
    dtype: string
