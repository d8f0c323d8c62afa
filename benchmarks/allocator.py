"""What `keep_memory` saves in a pass of the backbone: python benchmarks/allocator.py [keep]"""

import sys
import time

import torch

from flawline.models.nets.backbone import Backbone
from flawline.support.device import keep_memory

if "keep" in sys.argv:
    keep_memory()
net = Backbone("mobilenetv4_conv_small", 1, 16, False, None).eval().to(memory_format=torch.channels_last)
images = torch.rand(4, 1, 512, 512)
with torch.no_grad():
    net(images)
    start = time.process_time()
    for _ in range(20):
        net(images)
print(f"{(time.process_time() - start) / 20 * 1000:.0f} ms of CPU a pass")
