"""SAHI's and supervision's ways to merge boxes, in every setting, class by class."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

Merger = Callable[[np.ndarray], np.ndarray]  # takes and gives rows of x0, y0, x1, y1, score, class
METRICS, THRESHOLDS = ("IOU", "IOS"), [0.01, 0.05, *(n / 10 for n in range(1, 10))]


def sahi_settings() -> Iterator[tuple[str, Merger]]:
    from sahi.postprocess.combine import GreedyNMMPostprocess, NMMPostprocess, NMSPostprocess
    from sahi.prediction import ObjectPrediction

    def merged(postprocess: Callable, rows: np.ndarray) -> np.ndarray:
        found = [ObjectPrediction(row[:4], int(row[5]), "", score=row[4]) for row in rows.tolist()]
        return np.array([[*p.bbox.to_xyxy(), p.score.value, p.category.id] for p in postprocess(found)])

    ways = {"NMS": NMSPostprocess, "NMM": NMMPostprocess, "GREEDYNMM": GreedyNMMPostprocess}
    for way, metric, threshold in product(ways, METRICS, THRESHOLDS):
        postprocess = ways[way](match_threshold=threshold, match_metric=metric, class_agnostic=False)
        yield f"{way} {metric} {threshold}", partial(merged, postprocess)


def supervision_settings() -> Iterator[tuple[str, Merger]]:
    from supervision import Detections, OverlapMetric

    def merged(way: str, metric: str, threshold: float, rows: np.ndarray) -> np.ndarray:
        found = Detections(rows[:, :4], confidence=rows[:, 4], class_id=rows[:, 5].astype(int))
        kept = getattr(found, f"with_{way.lower()}")(threshold, overlap_metric=OverlapMetric[metric])
        return np.column_stack([kept.xyxy, kept.confidence, kept.class_id])

    for setting in product(("NMS", "NMM"), METRICS, THRESHOLDS):
        yield " ".join(map(str, setting)), partial(merged, *setting)


PEERS = {"SAHI": sahi_settings, "supervision": supervision_settings}
