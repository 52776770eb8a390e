"""ResNet's block for inference, in which a CPU does each convolution, sum and ReLU in one pass."""

import torch
from torch import Tensor, nn

from csan.device import has_onednn, onednn_multiplies

_ONEDNN = has_onednn("_reorder_convolution_weight", "_convolution_pointwise", "_convolution_pointwise_")


class ConvRelu(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        self._packed: dict[torch.Size, Tensor] = {}

    def forward(self, x: Tensor, plus: Tensor | None = None) -> Tensor:
        """relu(conv(x) + plus), all channels last. It may overwrite `plus`."""
        conv = self.conv
        if not (_ONEDNN and x.is_cpu and onednn_multiplies(x.dtype)):
            return (conv(x) if plus is None else conv(x).add_(plus)).relu_()
        geometry, calls = (conv.padding, conv.stride, conv.dilation, conv.groups), torch.ops.mkldnn
        if x.shape not in self._packed:  # the best layout depends on the input's shape
            self._packed = {x.shape: calls._reorder_convolution_weight(conv.weight, *geometry, x.shape)}
        given = x, self._packed[x.shape], conv.bias, *geometry
        if plus is None:
            return calls._convolution_pointwise(*given, "relu", [], "")
        return calls._convolution_pointwise_.binary(plus, *given, "add", None, "relu", [], "")


class Bottleneck(nn.Module):
    """From convolutions whose norms are folded in. The shortcut's bias moves to `last`, which it is added to."""

    def __init__(self, first: nn.Conv2d, middle: nn.Conv2d, last: nn.Conv2d, shortcut: nn.Conv2d | None) -> None:
        super().__init__()
        if shortcut is not None:
            assert last.bias is not None and shortcut.bias is not None
            last.bias.data += shortcut.bias
            shortcut.bias = None
        self.first, self.middle, self.last, self.shortcut = ConvRelu(first), ConvRelu(middle), ConvRelu(last), shortcut

    def forward(self, x: Tensor) -> Tensor:
        """It may overwrite x."""
        return self.finish(self.first(x), x if self.shortcut is None else self.shortcut(x))

    def finish(self, hidden: Tensor, skipped: Tensor) -> Tensor:
        """From the outputs of `first` and of the shortcut."""
        return self.last(self.middle(hidden), skipped)
