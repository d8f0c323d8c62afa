"""A frozen batch norm is a scale and a shift, which the convolution before it can apply for nothing."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


class Folded(nn.Sequential):
    """Stands where a batch norm was, with the activation that timm keeps inside one."""


def fold_norms(net: nn.Module, example: Tensor) -> None:
    """Fold each norm that, on `example`, takes the output of the convolution listed just before it."""
    seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}
    layers = [layer for layer in net.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
    hooks = [each.register_forward_hook(lambda own, x, y: seen.update({own: (x[0], y)})) for each in layers]
    net(example)
    for hook in hooks:
        hook.remove()
    for parent in list(net.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if not (isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)):
                continue
            if conv in seen and norm in seen and seen[conv][1] is seen[norm][0]:
                setattr(parent, name, Folded(*norm.children()))
                fused = fuse_conv_bn_eval(conv, norm)
                conv.weight, conv.bias = fused.weight, fused.bias
