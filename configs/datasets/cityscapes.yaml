# yaml-language-server: $schema=../schema.json
# Cityscapes at half its size, with the 19 training ids. Its test split has no real masks, and is left out.
input:
  images: ../../data/cityscapes/leftImg8bit/{train,val}
  name: "{stem}_leftImg8bit"
  masks:
    path: ../../data/cityscapes/gtFine
    name: "{stem}_gtFine_labelIds"
    map: {7: 0, 8: 1, 11: 2, 12: 3, 13: 4, 17: 5, 19: 6, 20: 7, 21: 8, 22: 9, 23: 10, 24: 11, 25: 12, 26: 13,
          27: 14, 28: 15, 31: 16, 32: 17, 33: 18, other: 255}
    background: 255  # 0 is road
steps:
  - resize: {shorter: 512}
output:
  path: ../../out/cityscapes
  split: given
