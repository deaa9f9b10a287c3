"""Stops a job that would mirror keypoints without knowing which of them change places."""

from cropctl.config.keys import Config
from cropctl.errors import PipelineError
from cropctl.labels.catalog import Catalog, has_unknown_sides


def check_mirrored_keypoints(catalog: Catalog, config: Config) -> None:
    mirrors = sum(step.mirrors for step in config.steps) % 2 == 1
    writes_keypoints = not config.makes_chips and (config.output.task or catalog.task) == "pose"
    if not mirrors or not writes_keypoints or config.input.ignores("shapes"):
        return
    described = [category for category in catalog.categories if category.keypoints or category.flip]
    for category in described or catalog.categories:
        if has_unknown_sides(category) and (len(category.keypoints) or catalog.keypoint_count) > 1:
            raise PipelineError(
                f"`flip` mirrors the keypoints of `{category.name}`, but nothing says which are left and "
                "right",
                "list each keypoint's mirror image as `flip_idx`, in data.yaml or in the COCO "
                "category, or leave the keypoints out with --ignore shapes",
            )
