"""Choices that look random, but depend only on a seed and a name. These functions must never change."""

from hashlib import sha256


def draw(purpose: str, seed: int, name: str) -> int:
    """Returns a uniform 64-bit number."""
    text = f"{purpose}\0{seed}\0{name}"
    digest = sha256(text.encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:8], "big")


def draw_share(purpose: str, seed: int, name: str) -> float:
    """Returns a uniform number from 0 up to, but never, 1."""
    return (draw(purpose, seed, name) >> 11) / 2**53
