"""A predicted map takes its palette from the tiles' masks, so it is redone when that changes."""

from PIL import Image

from tests.support.jobs import cli, noise, save


def test_a_map_follows_the_palette_of_the_masks():
    save("in/a.png", noise(8, 8))
    save("predicted/a_y00000_x00000.png", noise(8, 8, 0) % 2)
    for colour in ([255, 0, 0], [0, 255, 0]):
        mask = Image.fromarray(noise(8, 8, 0) % 2)
        mask.putpalette([0, 0, 0, *colour])
        save("masks/a.png", mask)
        cli("tile", "in", "--masks=masks", "--size=8", "-o", "tiles")
        cli("untile", "tiles", "--predictions=predicted", "--palette", "-o", "map")
        with Image.open("map/predictions/a.png") as result:
            assert result.getpalette()[3:6] == colour
