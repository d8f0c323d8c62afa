"""The four networks, and one pass of Algorithm 1's lines 4 to 7."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from flawline.support.device import autocast, seed_of
from flawline.support.errors import FlawlineError
from flawline.synthesis.gan.augment import augment
from flawline.synthesis.gan.discriminator import Discriminator
from flawline.synthesis.gan.generator import Generator
from flawline.synthesis.gan.losses import (
    contrast_loss,
    cycle_loss,
    discriminator_hinge,
    generator_hinge,
    hide,
)

if TYPE_CHECKING:
    from flawline.config.translator import Translator

OTHER = {"source": "target", "target": "source"}


class CycleGAN:
    """`generators[d]` translates into domain d, and `discriminators[d]` judges that domain."""

    def __init__(
        self, settings: Translator, classes: int, channels: int, seed: int, device: torch.device
    ) -> None:
        self.settings, self.classes, self.seed, self.device = settings, classes, seed, device
        self.steps = 0
        self.curves: dict[str, list[float]] = {}  # Each loss at each step.
        patches = settings.crop is not None  # A crop is small, so each place in it must teach something.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed_of(seed, "translator"))
            self.generators = nn.ModuleDict(
                {d: Generator(settings.generator, classes, channels) for d in OTHER}
            )
            self.discriminators = nn.ModuleDict(
                {d: Discriminator(settings.discriminator, classes, channels, patches) for d in OTHER}
            )
        self.generator_adam = self._place(self.generators)
        self.discriminator_adam = self._place(self.discriminators)

    def _place(self, networks: nn.ModuleDict) -> torch.optim.Adam:
        networks.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.settings.compile:
            for network in networks.values():
                network.compile()  # In place, so that checkpoints keep their keys.
        return torch.optim.Adam(networks.parameters(), self.settings.rate, (0.5, 0.999), fused=True)

    def _parts(self) -> dict[str, Any]:
        names = "generators", "discriminators", "generator_adam", "discriminator_adam"
        return {name: getattr(self, name) for name in names}

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return {"steps": self.steps, "curves": self.curves} | parts

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.curves = state["steps"], state["curves"]
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    @torch.no_grad()
    def translate(self, images: Tensor, labels: Tensor, into: str) -> Tensor:
        return self._generate(images, labels, into).clamp(0, 1)

    def _generate(self, images: Tensor, labels: Tensor, into: str) -> Tensor:
        # Not clamped: an output stuck at white would get no gradient, and never recover.
        with autocast(self.device, self.settings.mixed):
            return self.generators[into](images, labels)

    def _judge(
        self, images: Tensor, labels: Tensor, domain: str, rng: torch.Generator, hidden: Tensor | None
    ) -> Tensor:
        if hidden is not None:  # The same hole in real and fake images, so that it tells nothing.
            images = hide(images, hidden.repeat(len(images) // len(hidden), 1, 1, 1))
        seen = augment(images, rng) if self.settings.augment else images
        with autocast(self.device, self.settings.mixed):
            return self.discriminators[domain](seen, labels)

    def generator_step(
        self,
        real: dict[str, Tensor],
        labels: Tensor,
        masks: Tensor,
        rng: torch.Generator,
        hidden: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Line 5. `real` holds a batch of each domain, both with these labels."""
        self.discriminators.requires_grad_(False)
        weights = {"adversarial": 1, "cycle": self.settings.cycle, "keep": self.settings.keep}
        totals: dict[str, Tensor] = {}
        for start, into in OTHER.items():
            fake = self._generate(real[start], labels, into)
            terms = {
                "adversarial": generator_hinge(self._judge(fake, labels, into, rng, hidden)),
                "cycle": cycle_loss(self._generate(fake, labels, start), real[start]),
            }
            if self.settings.keep and into == "target":
                terms["keep"] = contrast_loss(fake, real[start], masks)
            # Eq. 5 is a sum over directions, and going back through each at once halves the memory.
            torch.stack([weights[name] * term for name, term in terms.items()]).sum().backward()
            totals |= {name: totals.get(name, 0) + term.detach() for name, term in terms.items()}
        self._update(self.generator_adam, self.settings.rate)
        return totals

    def discriminator_step(
        self, real: dict[str, Tensor], labels: Tensor, rng: torch.Generator, hidden: Tensor | None = None
    ) -> Tensor:
        """Line 7."""
        self.discriminators.requires_grad_(True)
        terms = []
        for start, into in OTHER.items():
            with torch.no_grad():
                fake = self._generate(real[start], labels, into)
            scores = self._judge(torch.cat([real[into], fake]), labels.repeat(2), into, rng, hidden)
            terms.append(discriminator_hinge(*scores.chunk(2)))
        loss = torch.stack(terms).sum()
        loss.backward()
        self._update(self.discriminator_adam, self.settings.rate * self.settings.lead)
        return loss.detach()

    def _update(self, adam: torch.optim.Adam, rate: float) -> None:
        total = self.settings.steps
        left = max(0, 1 - self.steps / total) if total and self.settings.decay else 1
        adam.param_groups[0]["lr"] = rate * min(1, 2 * left)
        adam.step()
        adam.zero_grad()

    def step(
        self,
        real: dict[str, Tensor],
        labels: Tensor,
        masks: Tensor,
        rng: torch.Generator,
        hidden: Tensor | None = None,
    ) -> dict[str, float]:
        """`masks` are the source's defects. Where `hidden` is one, the discriminators see nothing."""
        for _ in range(self.settings.generator_steps):
            losses = self.generator_step(real, labels, masks, rng, hidden)
        losses["discriminator"] = self.discriminator_step(real, labels, rng, hidden)
        self.steps += 1
        # No loss has seen the discriminators' new weights yet, and they may be saved next.
        checked = [*losses.values(), *(weight.detach().sum() for weight in self.discriminators.parameters())]
        if not torch.stack(checked).isfinite().all():
            raise FlawlineError(
                f"The translator's loss became NaN or infinite at step {self.steps}. The last good "
                f"checkpoint is kept. Lower translate.gan.rate (now {self.settings.rate:g}) and run again."
            )
        latest = {name: loss.item() for name, loss in losses.items()}
        for name, value in latest.items():
            self.curves.setdefault(name, []).append(value)
        return latest
