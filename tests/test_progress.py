import pickle
import sys

from projects import sh

from flawline.support.progress import Progress

WORK = """
import time
from flawline.support.progress import Progress
progress = Progress(2, every=0)
for job in range(2):
    for step in range(1, 6):
        time.sleep(0.01)
        progress.update(job, "[bold]fold", step, 5)
"""


def test_a_log_gets_plain_lines_with_the_time_left():
    log = sh(sys.executable, "-c", WORK).stdout
    assert "[bold]fold (2 of 2): step 4 of 5, about 1 s left\n" in log and "\x1b" not in log


def test_a_terminal_gets_a_bar_and_its_cursor_back():
    shown = sh(sys.executable, "-c", WORK, TTY_COMPATIBLE="1", TERM="xterm").stdout
    assert "━" in shown and "[bold]fold (1 of 2)" in shown
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")


def test_progress_can_be_sent_to_a_worker():
    (progress := Progress(3)).update(0, "fold", 1, 1)
    assert pickle.loads(pickle.dumps(progress)).jobs == 3
