"""Choices that look random, but depend only on a seed and a name. These functions must never change."""

from hashlib import sha256


def draw(purpose: str, seed: int, name: str) -> int:
    """A uniform 64-bit number."""
    text = f"{purpose}\0{seed}\0{name}"
    return int.from_bytes(sha256(text.encode(errors="surrogateescape")).digest()[:8], "big")


def draw_share(purpose: str, seed: int, name: str) -> float:
    """A uniform number from 0 up to, but never, 1."""
    return (draw(purpose, seed, name) >> 11) / 2**53
