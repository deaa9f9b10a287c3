configs:
- config_name: default
  data_files:
  - split: train
    path:
    - images/**
  drop_labels: true
