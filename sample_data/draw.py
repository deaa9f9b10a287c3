"""Draw the sample dataset: python sample_data/draw.py [FOLDER]

Points are complex numbers (x + yj, in pixels), so multiplying by a unit heading rotates a shape.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFilter

SEED = 7
OVERSAMPLE = 3  # Pillow does not antialias; odd, so that a mask can take each pixel's centre
GROUND, WATER, ROAD, BUILDING, TREE, BOAT, CAR = range(7)
MASK_PALETTE = bytes.fromhex("000000 2f8fd0 9a9a9a e0603c 3c9a50 ffffff ffd23c")
CATEGORIES = {BUILDING: (1, "building"), BOAT: (2, "boat"), CAR: (3, "car")}
ROOFS = ["#d9694a", "#c9563f", "#e48d5c", "#d9694a", "#66798c", "#e6d8c0"]
PAINTS = ["#e2483d", "#f5c242", "#2f6fb5", "#f6f3ea", "#27496b"]
LEAVES = ["#3f8050", "#4f9152", "#35724f", "#659f4e"] * 4 + ["#d3a13f"]
CROPS = ["#e8c96c", "#8fba5c", "#b58b62", "#efdc9a", "#79ab5e", "#dcb357", "#c4d07a", "#a797c9"]
SUN = np.exp(-2.3j)
CIRCLE = np.exp(2j * np.pi * np.arange(36) / 36)
HULL = np.array([-0.5 - 0.13j, -0.25 - 0.17j, 0.05 - 0.175j, 0.25 - 0.135j, 0.4 - 0.07j])
HULL = np.concatenate([HULL, [0.5], HULL[::-1].conj()])

Points = np.ndarray
Colour = str | int | tuple[int, ...]


def box(length: float, width: float) -> Points:
    return np.array([-1, 1, 1, -1]) * length / 2 + np.array([-1j, -1j, 1j, 1j]) * width / 2


def headings(path: Points) -> Points:
    return np.gradient(path) / abs(np.gradient(path))


def ribbon(path: Points, width: float) -> Points:
    side = headings(path) * 0.5j * width
    return np.concatenate([path + side, (path - side)[::-1]])


def shade(colour: str, gain: float) -> Colour:
    return tuple(min(255, round(channel * gain)) for channel in ImageColor.getrgb(colour))


def fill(layer: Image.Image, shape: Points, colour: Colour) -> None:
    ImageDraw.Draw(layer).polygon([(p.real, p.imag) for p in shape * OVERSAMPLE], colour)


class Scene:
    def __init__(self, size: tuple[int, int], rng: np.random.Generator) -> None:
        self.size, self.rng = size, rng
        self.canvas = (size[0] * OVERSAMPLE, size[1] * OVERSAMPLE)
        self.centre, self.heading = complex(*size) / 2, np.exp(1j * rng.uniform(0, 2 * np.pi))
        self.land = Image.new("RGB", self.canvas, "#a9c97c")
        self.raised = Image.new("RGBA", self.canvas)  # kept apart, so that shadows fall beneath it
        self.labels, self.shadows, self.unbuildable = (Image.new("L", self.canvas) for _ in range(3))
        self.objects: list[tuple[int, Points]] = []

    def at(self, local: Any) -> Any:
        return self.centre + local * self.heading

    def anywhere(self) -> complex:
        return complex(*self.rng.uniform(0, self.size))

    def curve(self, offset: float, sway: float, turn: complex = 1) -> Points:
        x = np.arange(-700, 700, 4)
        phase = self.rng.uniform(0, 2 * np.pi)
        return self.at((x + 1j * (offset + sway * np.sin(x / 135 + phase))) * turn)

    def cover(self, shape: Points, colour: Colour, label: int = GROUND) -> None:
        fill(self.land, shape, colour)
        fill(self.labels, shape, label)
        fill(self.unbuildable, shape, 255)

    def claim(self, outline: Points, label: int, height: float, on: int = GROUND) -> bool:
        """Label an object if it fits: nothing overlaps, so polygons agree with the mask."""
        margin = outline + 2 * np.exp(1j * np.angle(outline - outline.mean()))
        corners = np.column_stack([margin.real, margin.imag])
        if label != TREE and ((corners < 0) | (corners > self.size)).any():
            return False
        low, high = corners.min(0).astype(int), corners.max(0).astype(int)
        window = (*low * OVERSAMPLE, *high * OVERSAMPLE)
        labels = self.labels.crop(window)
        footprint = Image.new("1", labels.size)
        fill(footprint, margin - complex(*low), 1)
        blocked = np.asarray(labels) != on
        if on == GROUND:
            blocked |= np.asarray(self.unbuildable.crop(window)) > 0
        if blocked[np.asarray(footprint)].any():
            return False
        fill(self.labels, outline, label)
        for reach in np.linspace(0, height, 6):
            fill(self.shadows, outline - SUN * reach, 105)
        if label in CATEGORIES:
            self.objects.append((label, outline))
        return True

    def tree(self, at: complex, radius: float) -> None:
        lobes = 1 + 0.09 * np.sin(7 * np.angle(CIRCLE) + self.rng.uniform(0, 7))
        crown, leaf = CIRCLE * lobes * radius, self.rng.choice(LEAVES)
        if self.claim(at + crown, TREE, radius * 0.6):
            for scale, gain in (1, 0.8), (0.8, 1), (0.48, 1.17):
                fill(self.raised, at + crown * scale + SUN * radius * (1 - scale) * 0.7, shade(leaf, gain))

    def woods(self, groves: int) -> None:
        for centre in [self.anywhere() for _ in range(groves)]:
            for radius in np.linspace(17, 6, 55):
                self.tree(centre + complex(*self.rng.normal(0, 32, 2)), radius)

    def building(self, at: complex, heading: complex, length: float, width: float) -> None:
        eaves = at + box(length, width) * heading
        if not self.claim(eaves, BUILDING, width * 0.33):
            return
        roof, half_ridge = self.rng.choice(ROOFS), (length - width * self.rng.choice([0, 0.9])) / 2
        ridge = at + np.array([-1, 1, 1, -1]) * half_ridge * heading
        for side in 1, 3, 0, 2:
            ends = [side, (side + 1) % 4]
            light = 0.96 + 0.19 * (heading * 1j ** (side - 1) / SUN).real
            for course, rise in enumerate(np.linspace(0, 1, 6, endpoint=False)):
                edge = eaves[ends] + (ridge[ends] - eaves[ends]) * rise
                fill(self.raised, np.append(edge, ridge[ends][::-1]), shade(roof, light - course % 2 * 0.05))
        chimney = at + (box(4, 4) + length * 0.2 + width * 0.2j) * heading
        fill(self.raised, chimney - SUN * 2, shade(roof, 0.6))
        fill(self.raised, chimney, "#f1e7d6")

    def boat(self, at: complex, heading: complex, length: float) -> bool:
        if not self.claim(at + HULL * length * heading, BOAT, 4, on=WATER):
            return False
        paint, deck = self.rng.choice(PAINTS), self.rng.choice(["#d9b382", "#e9e4d8"])
        cabin = [(HULL * 0.5, "#2b4a63"), (box(0.34, 0.19) - 0.1, paint)]
        for shape, colour in [(HULL, "#fdfcf7"), (HULL * 0.8 - 0.02, deck), *cabin]:
            fill(self.raised, at + shape * length * heading, colour)
        return True

    def car(self, at: complex, heading: complex) -> None:
        body = np.array([9 - 3j, 9 + 3j, 7.5 + 4.2j, -8 + 4.2j, -9 + 3j, -9 - 3j, -8 - 4.2j, 7.5 - 4.2j])
        if self.claim(at + body * heading, CAR, 2.5, on=ROAD):
            paint = self.rng.choice(PAINTS[:4])
            for shape, colour in (body, paint), (box(11, 6.4) - 1, "#27384a"), (box(5.5, 6.4) - 1.5, paint):
                fill(self.raised, at + shape * heading, colour)

    def roads(self, *paths: Points) -> None:
        for width, colour in (35, "#e4ddc8"), (27, "#767d86"):
            for path in paths:
                self.cover(ribbon(path, width), colour, ROAD)
        for path in paths:
            for dash in path.reshape(-1, 5)[:, :3]:
                if sum(abs(other - dash[1]).min() < 22 for other in paths) == 1:  # junctions stay clear
                    fill(self.land, ribbon(dash, 1), "#f1eddf")
            for step in self.rng.integers(len(path), size=11):
                heading = headings(path)[step] * self.rng.choice([-1, 1])
                self.car(path[step] + 6.5j * heading, heading)

    def street(self, path: Points, setbacks: list[int], reach: float) -> None:
        for setback in setbacks:
            for point, heading in zip(path[::7], headings(path)[::7], strict=True):
                plot = point + 1j * heading * (setback + self.rng.uniform(-3, 3))
                if abs(plot - self.centre) < reach * self.rng.uniform(0.7, 1.2):
                    turn = self.rng.choice([1, 1, 1j])
                    self.building(plot, heading * turn, *self.rng.uniform((34, 23), (52, 31)))
                    self.tree(plot + 35j * heading * np.sign(setback), self.rng.uniform(7, 12))

    def noise(self, cell: int) -> np.ndarray:
        coarse = self.rng.normal(size=(self.size[1] // cell + 2, self.size[0] // cell + 2))
        smooth = Image.fromarray(coarse.astype(np.float32)).resize(self.size, Image.Resampling.BICUBIC)
        return np.asarray(smooth)[..., None]

    def render(self) -> tuple[Image.Image, Image.Image]:
        picture = self.land.copy()
        picture.paste("#14304a", mask=self.shadows.filter(ImageFilter.GaussianBlur(1.5 * OVERSAMPLE)))
        picture.paste(self.raised, mask=self.raised)
        pixels = np.asarray(picture.resize(self.size, Image.Resampling.LANCZOS))
        pixels = pixels + self.noise(110) * (4, 2.5, 1) + self.noise(16) * 0.9 + self.noise(2) * 1.4
        mask = self.labels.resize(self.size, Image.Resampling.NEAREST)
        mask.putpalette(MASK_PALETTE)
        return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), mask


def harbour(scene: Scene) -> None:
    rng, seaward = scene.rng, 1j * scene.heading
    shore = scene.curve(-15, 30)
    scene.cover(ribbon(shore, 56), "#f0e0b2")
    for distance in [0, *range(3, 330, 4)]:
        depth = 1 - np.exp(-distance / 70)
        blue = np.array([140, 216, 204]) * (1 - depth) + np.array([30, 116, 160]) * depth
        edge = shore + seaward * (distance + 1.5 * np.sin(np.arange(len(shore)) / 3))
        sea = np.append(edge, shore[[-1, 0]] + seaward * 900)
        scene.cover(sea, tuple(blue.astype(int)) if distance else "#f7fbf2", WATER)
    for spot in [scene.anywhere() for _ in range(150)]:
        if ((spot - scene.centre) / seaward).real > 50:
            water = scene.land.getpixel((int(spot.real * OVERSAMPLE), int(spot.imag * OVERSAMPLE)))
            ripple = np.linspace(-7, 7, 9) + 1j * np.sin(np.linspace(-4, 4, 9))
            fill(scene.land, spot + ribbon(ripple, 0.8) * scene.heading, tuple(c + 22 for c in water))
    for root in shore[140:215:34]:
        length = rng.integers(110, 170)
        pier = root + (box(length + 30, 12) + length / 2 - 15) * seaward
        fill(scene.shadows, pier - SUN * 3, 90)
        fill(scene.shadows, pier, 0)  # the deck is drawn on the land layer, under the shadows
        scene.cover(pier, "#c9a273", ROAD)
        for distance in range(-27, length, 4):
            fill(scene.land, root + (box(0.4, 12) + distance) * seaward, "#a88258")
        for distance in range(30, length, 21):
            for side in rng.permutation([-1, 1])[: rng.integers(1, 3)]:
                size, heading = rng.uniform(30, 48), side * scene.heading * np.exp(rng.normal(0, 0.07) * 1j)
                scene.boat(root + distance * seaward + heading * (size / 2 + 10), heading, size)
    for _ in range(scene.size[0] * scene.size[1] // 18_000):
        spot, heading, size = scene.anywhere(), rng.choice(CIRCLE), rng.uniform(36, 70)
        offshore = abs(shore - spot).min() > 200
        if offshore and scene.boat(spot, heading, size):
            for spread in -0.3j, 0, 0.3j:
                wake = np.array([-0.5 - 0.03j, -0.5 + 0.03j, -1.3 + spread * 0.5]) + spread * 0.4
                fill(scene.land, spot + wake * size * heading, "#8cc8dc")
    scene.roads(coast_road := shore - seaward * 52)
    scene.street(coast_road, [-46, -112], 300)
    scene.woods(14)


def farm(scene: Scene) -> None:
    rng, hedges = scene.rng, []
    yard = scene.at(box(190, 150))
    for column in range(-3, 4):
        edges = np.cumsum(rng.uniform(100, 190, 12)) - 850
        for top, depth in zip(edges, np.diff(edges), strict=False):
            middle, crop = column * 180 + 1j * (top + depth / 2), rng.choice(CROPS, p=[0.135] * 7 + [0.055])
            if rng.random() < 0.4:
                hedges += list(scene.at(middle + 0.5j * depth + np.arange(-80, 90, 20)))
            if rng.random() < 0.12:
                hedges += [scene.at(middle + x + 1j * y) for x in range(-65, 66, 26) for y in (-27, 0, 27)]
                continue
            fill(scene.land, scene.at(middle + box(172, depth - 8)), shade(crop, 0.86))
            fill(scene.land, scene.at(middle + box(169, depth - 11)), crop)
            turn, length, width = (1, 172, depth - 8) if rng.random() < 0.5 else (1j, depth - 8, 172)
            for row in np.linspace(7 - width / 2, width / 2 - 7, int(width / rng.uniform(7, 11))):
                fill(scene.land, scene.at(middle + (box(length - 12, 2) + 1j * row) * turn), shade(crop, 0.9))
    fill(scene.land, yard, "#a9c97c")
    fill(scene.land, scene.at(box(178, 138)), "#e0d0a6")
    stream = scene.curve(rng.choice([-1, 1]) * 190, 32, 1j)
    river(scene, stream, 18)
    lane = scene.curve(92, 8)
    scene.roads(lane)
    for spot, turn, length, width in (-35 - 42j, 1, 84, 38), (56 - 18j, 1j, 62, 32), (-52 + 28j, 1, 46, 30):
        scene.building(scene.at(spot + complex(*rng.uniform(-4, 4, 2))), scene.heading * turn, length, width)
    for spot in hedges:
        if abs(spot - scene.centre) > 110:
            scene.tree(spot, rng.uniform(7, 10))


def river(scene: Scene, course: Points, width: float) -> None:
    fill(scene.land, ribbon(course, width + 62), "#9cc274")
    scene.cover(ribbon(course, width + 9), "#e3d8aa")
    for depth in np.linspace(0, 0.8, 9):
        scene.cover(ribbon(course, width * (1 - depth)), shade("#6cc0cc", 1 - depth * 0.2), WATER)


def village(scene: Scene) -> None:
    course = scene.curve(135, 38, np.exp(0.25j))
    river(scene, course, 46)
    streets = scene.curve(-40, 22), scene.curve(0, 26, 1j)
    scene.roads(*streets)
    for path in streets:
        scene.street(path, [-46, 46], 330)
    scene.street(streets[0], [-112], 200)
    for step in scene.rng.integers(100, 250, 3):
        scene.boat(course[step], headings(course)[step], 32)
    scene.woods(scene.size[0] * scene.size[1] // 45_000)
    for point, heading in zip(course[::4], headings(course)[::4], strict=True):
        scene.tree(point + heading * scene.rng.choice([-45j, 45j]), scene.rng.uniform(7, 14))


SIZES = {
    harbour: [(960, 600), (520, 680), (700, 468), (448, 420)],
    farm: [(840, 560), (476, 660), (640, 428), (384, 500)],
    village: [(900, 620), (500, 716), (660, 492), (420, 540)],
}


def annotation(label: int, outline: Points) -> dict[str, Any]:
    points = np.column_stack([outline.real, outline.imag]).round(1)
    x, y = points.T
    return {
        "category_id": CATEGORIES[label][0],
        "bbox": np.append(points.min(0), np.ptp(points, axis=0)).round(1).tolist(),
        "area": round(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2, 1),
        "iscrowd": 0,
        "segmentation": [points.ravel().tolist()],
    }


def save(image: Image.Image, path: Path, **options: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, optimize=True, **options)


def main(folder: Path) -> None:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for compose, sizes in SIZES.items():
        for number, (width, height) in enumerate(sizes, 1):
            name, image_id = f"{compose.__name__}/{number:02}", len(images) + 1
            scene = Scene((width, height), np.random.default_rng([SEED, image_id]))
            compose(scene)
            picture, mask = scene.render()
            small = picture.resize((width // 4, height // 4), Image.Resampling.BICUBIC)
            save(picture, folder / f"images/{name}.jpg", quality=85)
            save(mask, folder / f"masks/{name}.png", bits=8)
            save(small, folder / f"low_res/{name}.png")
            images.append({"id": image_id, "file_name": f"{name}.jpg", "width": width, "height": height})
            for found in scene.objects:
                annotations.append({"id": len(annotations) + 1, "image_id": image_id, **annotation(*found)})
    coco = {
        "info": {"description": "cropctl sample data: scenes and labels generated by draw.py"},
        "categories": [{"id": number, "name": name} for number, name in CATEGORIES.values()],
        "images": images,
        "annotations": annotations,
    }
    (folder / "instances.json").write_text(json.dumps(coco, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
