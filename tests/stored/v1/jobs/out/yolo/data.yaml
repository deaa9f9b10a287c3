train: "images"
val: "images"
task: detect
nc: 2
names:
  0: "cat"
  1: "dog"
