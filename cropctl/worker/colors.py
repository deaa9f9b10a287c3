"""How a job reads colours and alpha, and what still holds of a picture's channels after the steps."""

from typing import Any

import numpy as np

from cropctl.core.types import DType, Role
from cropctl.dataset.sample import RasterMeta
from cropctl.images.bands import Band, ChannelMeta
from cropctl.images.colors import profile_suits
from cropctl.plan.samples import Layer
from cropctl.sources.job import Job
from cropctl.sources.source import Source


def color_options(job: Job, source: Source, role: Role) -> dict[str, Any]:
    """Returns the `ReadOptions` for the colours of an image or a pair."""
    config = job.config.input
    is_tile = bool(source.tiles)  # tiles are joined with the pixels that they were written with
    options = {
        "to_srgb": config.color == "srgb",
        "apply_inks": config.color == "srgb" or (config.color is None and not is_tile),
        "judge_alpha": not is_tile,
        "ignore_alpha": config.ignores("alpha"),
        "straight_alpha": not job.keeps_premultiplied,
    }
    stored = source.metas.get(role)
    if stored and config.color == "srgb" and not job.predictions:
        # Of these two, an .npy file has neither, and a PNG no NoData. Their receipt has both.
        return options | {"profile": stored.channels.profile, "to_srgb": stored.nodata is None}
    return options


def channels_as_read(job: Job, stored: RasterMeta, dtype: DType) -> ChannelMeta:
    """Does to a receipt's channels what `color_options` do to a file's header."""
    config, channels = job.config.input, stored.channels
    if config.ignores("alpha"):
        channels = channels._replace(alpha=None, premultiplied=False)
    if channels.premultiplied and not job.keeps_premultiplied:
        channels = channels._replace(premultiplied=False)
    if config.color == "srgb" and stored.nodata is None and dtype in (np.uint8, np.uint16):
        channels = channels._replace(profile=b"")
    return channels


def channels_after(layer: Layer, meta: RasterMeta) -> ChannelMeta:
    """Returns what still holds of a file's description of its channels, after the steps."""
    picture, recipe = layer
    alpha, premultiplied, bands, _ = meta.channels
    profile = _profile_after(layer, meta.channels.profile)
    if picture.kept_channels is None or not (bands or premultiplied):
        return ChannelMeta(recipe.alpha_channel, profile=profile)
    kept = picture.kept_channels[: recipe.shape[2]] or range(recipe.shape[2])
    premultiplied = premultiplied and alpha in kept[1:]
    alpha = kept.index(alpha) if premultiplied and alpha else recipe.alpha_channel
    bands = tuple(bands[n] if picture.keeps_colors else bands[n]._replace(color="") for n in kept if bands)
    if not picture.keeps_units:
        bands = tuple(Band(band.name, band.color) for band in bands)
    # A step may have changed which channel is alpha.
    bands = tuple(
        band._replace(color="Alpha" if n == alpha else "" if band.color == "Alpha" else band.color)
        for n, band in enumerate(bands)
    )
    return ChannelMeta(alpha, premultiplied, bands if set(bands) != {Band()} else (), profile)


def _profile_after(layer: Layer, profile: bytes) -> bytes:
    """The profile, unless a step has given the values another meaning."""
    if profile and layer.picture.keeps_profile and profile_suits(profile, layer.recipe.shape[2]):
        return profile
    return b""
