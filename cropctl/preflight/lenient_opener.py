"""Opens the pictures of a source that a run would refuse, so that `inspect` can still describe them."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from cropctl.core.types import Role
from cropctl.errors import AmbiguousInput, InputError
from cropctl.images.stacks import Stack
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.worker import MemoryBudget, Worker
from cropctl.plan.render import Memo
from cropctl.sources.job import Job
from cropctl.sources.source import Source


class LenientOpener:
    """Opens a source as the job would if it had no masks or labels. Threads may share it."""

    def __init__(self, job: Job, for_pixels: bool) -> None:
        self._job = job
        self._for_pixels = for_pixels
        self._workers = Memo()

    def image_and_pair(self, source: Source) -> OpenSource:
        return self._open(source, ("image", "pair"), {})

    def image(self, source: Source) -> OpenSource:
        """Opens the image alone. If a run would stop and ask how to read it, the plainest answer is tried."""
        try:
            return self._open(source, ("image",), {})
        except AmbiguousInput:
            config = self._job.config.input
            answers: list[dict[str, Any]] = [
                {"pages": config.pages or "first"},
                {"layout": config.layout or "hwc"},
                {"ignore": (*config.ignore, "georeference")},
            ]
            for answer in answers:
                with suppress(AmbiguousInput):
                    return self._open(source, ("image",), answer)
            raise

    def stack_of(self, source: Source) -> Stack | None:
        """Returns the stack whose first page is the source's image, if the pages can be read as one."""
        with suppress(InputError):
            return self._open(source, ("image",), {"pages": "channels"}).pictures["image"].info.stack
        return None

    def _open(self, source: Source, roles: tuple[Role, ...], input_keys: dict[str, Any]) -> OpenSource:
        worker = self._workers.get((roles, *input_keys.items()), lambda: self._new_worker(roles, input_keys))
        bare_source = source.with_files({role: source.files[role] for role in roles})
        return worker.open(bare_source._replace(problem=None, labels=None), for_pixels=self._for_pixels)

    def _new_worker(self, roles: tuple[Role, ...], input_keys: dict[str, Any]) -> Worker:
        """Returns a worker that only opens sources, and so has no threads."""
        config = self._job.config
        changes = input_keys | {"masks": None, "labels": None, "area": None}
        if "pair" not in roles:
            changes["pairs"] = None
        config = config.model_copy(update={"input": config.input.model_copy(update=changes)})
        job = replace(self._job, config=config, roles=roles, catalog=None, mask_map=None)
        return Worker(job, 0, MemoryBudget.among_threads(None))
