configs:
- config_name: default
  data_files:
  - split: train
    path:
    - images/**
    - metadata.jsonl
  features:
  - name: image
    dtype: image
  - name: mask
    dtype: image
