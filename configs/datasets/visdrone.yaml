# yaml-language-server: $schema=../schema.json
# VisDrone's detection set, as YOLO tiles with two classes.
input:
  images: ../../data/visdrone/VisDrone2019-DET-{train,val}/images
  labels:
    path: ../../data/visdrone/VisDrone2019-DET-{train,val}/annotations
    map: {pedestrian: person, people: person, car: vehicle, van: vehicle, truck: vehicle, bus: vehicle}
    keep: [person, vehicle]
steps:
  - tile: {size: 640, overlap: 20%}
output:
  path: ../../out/visdrone
  encode: jpeg
  labels: yolo
  split: given
