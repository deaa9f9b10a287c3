configs:
- config_name: default
  data_files:
  - split: train
    path:
    - train/images/**
    - train/metadata.jsonl
  features:
  - name: image
    dtype: image
  - name: mask
    dtype: image
  - name: pair
    dtype: image
  - name: label
    dtype:
      class_label:
        names:
        - cat
