"""Gives each image its mask and its pair, and counts the companions that nothing took."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from cropctl.config.keys import Config
from cropctl.core.names import extension_of, stem_of
from cropctl.core.types import ROLES, Role
from cropctl.errors import InputError
from cropctl.sources.companions import Companions
from cropctl.sources.inputs import Listings
from cropctl.sources.job import Root
from cropctl.sources.source import FileRef, Source

_SCALE_TAG = re.compile(r"[_-]?x\d\Z")  # DIV2K and its kin pair 0001x4.png with 0001.png


class Matcher:
    """`companions` are by kind: mask, pair or prediction."""

    def __init__(self, config: Config, listings: Listings, roots: Mapping[str, Root]) -> None:
        self._listings = listings
        given = {"mask": config.input.masks, "pair": config.input.pairs}
        patterns = {kind: folder.name for kind, folder in given.items() if folder} | {"prediction": "{stem}"}
        self.companions = {
            kind: Companions(kind, listing, roots[f"{kind}s"], pattern, listings.of["images"])
            for kind, pattern in patterns.items()
            if (listing := listings.of.get(f"{kind}s")) is not None
        }
        self._among_images = [found for found in self.companions.values() if found.place is not None]

    def is_companion(self, name: str) -> bool:
        """For a name in the listing of the images."""
        if not self._among_images or self._listings.of["images"].is_one_file:
            return False
        return any(companions.holds(name) for companions in self._among_images)

    def matched(self, source: Source, shown: str, roles: Collection[Role]) -> Source:
        """The source with a picture for each of the job's `roles`."""
        (part,) = source.parts
        refs, missing = dict(part.refs), []
        for role in ROLES[1:]:
            if role not in self.companions:
                if role in roles and role not in refs:
                    missing.append(f"{role}, as other samples in the tars do; add it")
            elif ref := self._find(role, source, shown):
                refs[role] = ref
            else:
                expected = self.companions[role].expected_name(stem_of(source.name))
                missing.append(f"{role} {expected}; add it, or correct the name pattern (--{role}-name)")
        if missing:
            raise InputError(f"{shown} has no {missing[0]}")
        refs = {role: refs[role] for role in ROLES if role in refs}
        metas = {role: meta for role, meta in source.metas.items() if role not in self.companions}
        return source._replace(parts=(part._replace(refs=refs),), metas=metas)

    def _find(self, role: Role, source: Source, shown: str) -> FileRef | None:
        stem = stem_of(source.name)
        stems = [source.key, source.name, stem]
        if role == "pair":
            stems.append(_SCALE_TAG.sub("", stem))
        shares_its_stem = source.key != stem
        return self.companions[role].find(
            shown, stems, extension_of(source.name) if shares_its_stem else None
        )

    def ignored(self) -> Counter[str]:
        """Each file is counted once, though folders may be shared."""
        folders = Counter(listing.where for listing in self._listings.of.values())
        ignored: Counter[str] = Counter()
        strays: dict[str, Counter[str]] = {}
        for kind, companions in self.companions.items():
            where = self._listings.of[f"{kind}s"].where
            owner = "a tile" if kind == "prediction" else "an image"
            ignored[f"{kind}s without {owner}"] = companions.unclaimed
            if companions.place is None:
                strays[where] = companions.strays
            if companions.place != "" and folders[where] == 1:
                ignored[f"{kind}s that do not fit the name pattern"] = companions.misnamed
        return sum(strays.values(), +ignored)
