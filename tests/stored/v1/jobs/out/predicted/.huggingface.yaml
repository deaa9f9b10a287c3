configs:
- config_name: default
  data_files:
  - split: train
    path:
    - predictions/**
  drop_labels: true
