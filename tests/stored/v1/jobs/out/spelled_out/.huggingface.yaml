configs:
- config_name: default
  data_files:
  - split: train
    path:
    - train/images/**
    - train/metadata.jsonl
  - split: val
    path:
    - val/images/**
    - val/metadata.jsonl
  features:
  - name: image
    dtype: image
  - name: mask
    dtype: image
