"""One MCC-CycleGAN step with the paper's networks, against Algorithm 1 written plainly.

Both sides run lines 4 to 7 on the same networks and batch. Needs no data and no network.
"""

from collections.abc import Callable
from functools import partial
from statistics import median
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from steps import PAPER, seconds, section
from torch import Tensor

from flawline.support.device import generator, pick_device
from flawline.synthesis.gan import CycleGAN
from flawline.synthesis.gan.discriminator import Discriminator
from flawline.synthesis.gan.generator import Generator

TRANSLATOR = PAPER["tiles"]["translate"]["gan"]
CLASSES = 3


def plain(settings: SimpleNamespace, a: Tensor, b: Tensor, labels: Tensor) -> Callable[[], float]:
    """float32, the default memory layout and the default Adam."""
    g_a, g_b = gs = torch.nn.ModuleList(Generator(settings.generator, CLASSES, 1) for _ in "ab").to(a.device)
    d_a, d_b = ds = torch.nn.ModuleList(Discriminator(settings.discriminator, CLASSES, 1) for _ in "ab").to(
        a.device
    )
    adam_g, adam_d = (torch.optim.Adam(nets.parameters(), settings.rate, (0.5, 0.999)) for nets in (gs, ds))

    def step() -> float:
        ds.requires_grad_(False)
        for _ in range(settings.generator_steps):
            fake_a, fake_b = g_a(b, labels), g_b(a, labels)
            cycle = F.l1_loss(g_a(fake_b, labels), a) + F.l1_loss(g_b(fake_a, labels), b)
            loss = settings.cycle * cycle - d_a(fake_a, labels).mean() - d_b(fake_b, labels).mean()
            adam_g.zero_grad()
            loss.backward()
            adam_g.step()
        ds.requires_grad_(True)
        with torch.no_grad():
            fake_a, fake_b = g_a(b, labels), g_b(a, labels)
        loss = F.relu(1 - d_a(a, labels)).mean() + F.relu(1 + d_a(fake_a, labels)).mean()
        loss = loss + F.relu(1 - d_b(b, labels)).mean() + F.relu(1 + d_b(fake_b, labels)).mean()
        adam_d.zero_grad()
        loss.backward()
        adam_d.step()
        return loss.item()

    return step


def step_ratio(batch: int = 1, size: int = 256, repeats: int = 3, compile: bool = False) -> dict:
    """Median seconds of each side, taken in turns after two steps to warm up. The preset's batch is 8."""
    settings, device = section(**TRANSLATOR, mixed=True, compile=compile), pick_device("auto")
    a, b = torch.rand(2, batch, 1, size, size, generator=generator("benchmark")).to(device)
    labels = torch.arange(batch, device=device) % CLASSES
    gan = CycleGAN(settings, CLASSES, 1, 0, device)
    ours = partial(gan.step, {"source": a, "target": b}, labels, torch.ones_like(a), generator("step"))
    figures = {"device": device.type, "batch": batch}
    seconds(ours, 2)
    if device.type == "cuda":  # Before the plain side takes any.
        torch.cuda.reset_peak_memory_stats()
        ours()
        figures["peak_gpu_gb"] = torch.cuda.max_memory_allocated() / 1e9
    seconds(theirs := plain(settings, a, b, labels), 2)
    slow, fast = map(median, zip(*((seconds(theirs), seconds(ours)) for _ in range(repeats)), strict=True))
    return figures | {"plain_s": slow, "ours_s": fast, "times_plain": slow / fast}
