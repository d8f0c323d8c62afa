"""Defects from a source domain (steel) in the target domain (belt): pasted, or translated by an MCC-CycleGAN."""

from flawline.synthesis.gan.domain import Domain
from flawline.synthesis.gan.loop import train_translator
from flawline.synthesis.gan.step import CycleGAN

__all__ = ["CycleGAN", "Domain", "train_translator"]
