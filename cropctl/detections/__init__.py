"""Files of detections: read for the tiles of a stored output, merged image by image, and written.

TileSet -> reading -> TiledImage by TiledImage through `cropctl.merging` -> writing
"""
