# yaml-language-server: $schema=../schema.json
# DeepGlobe's land cover, in tiles. 123_sat.jpg and 123_mask.png lie in one folder, and the masks are RGB.
input:
  images: ../../data/deepglobe/train
  name: "{stem}_sat"
  masks:
    path: ../../data/deepglobe/train
    name: "{stem}_mask"
    map:
      "#00ffff": 0    # urban
      "#ffff00": 1    # agriculture
      "#ff00ff": 2    # rangeland
      "#00ff00": 3    # forest
      "#0000ff": 4    # water
      "#ffffff": 5    # barren
      "#000000": 255  # unknown
    background: 255
steps:
  - tile: {size: 612}
output:
  path: ../../out/deepglobe
  encode: jpeg
  split: {train: 0.8, val: 0.2}  # only its train folder has masks
