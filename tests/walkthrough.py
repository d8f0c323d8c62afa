"""Following a page of the manual, command by command."""

import os
import re
import shlex
from pathlib import Path

from projects import QUICK, ROOT, committed, configure, sh


class Walkthrough:
    def __init__(self, page):
        self.text = (ROOT / "docs" / page).read_text()
        self.commands = [shlex.split(line) for block in self.blocks("sh") for line in block.splitlines()]

    def blocks(self, language):
        return re.findall(rf"```{language}\n(.*?)```", self.text, re.S)

    def take(self, *start):
        """The next command, which must start with these words, for the test to run in its own way."""
        command = self.commands.pop(0)
        assert command[: len(start)] == list(start)
        return command

    def start(self, settings):
        """`init`, with a shorter training, and `cd`. The caller must put the working folder back."""
        sh(*(init := self.take("flawline", "init")))
        os.chdir(self.take("cd")[1])
        self.task = init[init.index("--task") + 1]
        configure(Path(), QUICK | settings, self.task)

    def train(self):
        """The stages run in this process, which is quicker. The command then finds them done."""
        committed("report", self.task)
        sh(*self.take("dvc", "repro"))

    def run(self, *start):
        return sh(*self.take(*start))
