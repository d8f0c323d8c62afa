import json
import sys

from projects import ROOT, sh

BARE = """
import runpy, sys
sys.modules |= dict.fromkeys(["cv2", "onnxruntime", "pandas", "pydantic", "ruamel", "scipy", "sklearn"])
sys.path.insert(0, "benchmarks")
runpy.run_path("benchmarks/training.py", run_name="__main__")
"""


def test_the_gpu_benchmark_needs_only_torch_and_timm():
    options = "--images", 16, "--size", 64, "--batch", 1, "--repeats", 1
    figures = json.loads(sh(sys.executable, "-c", BARE, *options, cwd=ROOT, HF_HUB_OFFLINE="1").stdout)
    assert {name for name, part in figures.items() if "times_plain" in part} == {"epoch", "gan step"}
