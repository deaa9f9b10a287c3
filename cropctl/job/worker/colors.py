"""How a job reads a stored picture's colours, and what holds of any picture's channels after the steps."""

import numpy as np

from cropctl.images.bands import Band, ChannelMeta
from cropctl.images.colors import profile_suits
from cropctl.images.header import ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.plan.layers import Layer
from cropctl.sources.job import Job


def stored_read_options(job: Job, stored: PictureInfo) -> ReadOptions:
    """Returns the options for a picture that an earlier run wrote, given what its receipt says."""
    plain = ReadOptions.for_stored(stored)
    if stored.is_mask:
        return plain
    options = job.read_options[stored.role]
    options = options._replace(all_pages=plain.all_pages, layout=plain.layout, as_volume=plain.as_volume)
    if options.to_srgb:
        # Of these two, an .npy file has neither, and a PNG no NoData. Their receipt has both.
        options = options._replace(profile=stored.channels.profile, to_srgb=stored.nodata is None)
    return options


def channels_as_read(job: Job, stored: PictureInfo) -> ChannelMeta:
    """Does to a receipt's channels what the job's `read_options` do to a file's header."""
    config = job.config.input
    channels = stored.channels
    if config.ignores("alpha"):
        channels = channels._replace(alpha=None, premultiplied=False)
    if channels.premultiplied and not job.keeps_premultiplied:
        channels = channels._replace(premultiplied=False)
    if config.color == "srgb" and stored.nodata is None and stored.dtype in (np.uint8, np.uint16):
        channels = channels._replace(profile=b"")
    return channels


def channels_after(layer: Layer, before: ChannelMeta) -> ChannelMeta:
    """Returns what still holds of a file's description of its channels, after the steps."""
    _, recipe, changes = layer
    count = recipe.shape[-1]
    profile = b""
    if before.profile and changes.keeps_profile and profile_suits(before.profile, count):
        profile = before.profile
    if changes.kept_channels is None or not (before.bands or before.premultiplied):
        return ChannelMeta(recipe.alpha_channel, profile=profile)

    kept = changes.kept_channels[:count] or range(count)
    premultiplied = before.premultiplied and before.alpha in kept[1:]
    alpha = kept.index(before.alpha) if premultiplied and before.alpha else recipe.alpha_channel
    bands = []
    if before.bands:
        for position, channel in enumerate(kept):
            bands.append(_band_after(layer, before.bands[channel], is_alpha=position == alpha))
    if set(bands) == {Band()}:
        bands = []
    return ChannelMeta(alpha, premultiplied, tuple(bands), profile)


def _band_after(layer: Layer, band: Band, is_alpha: bool) -> Band:
    if not layer.changes.keeps_units:
        band = Band(band.name, band.color)
    if is_alpha:  # a step may have changed which channel that is
        return band._replace(color="Alpha")
    if band.color == "Alpha" or not layer.changes.keeps_colors:
        return band._replace(color="")
    return band
