"""Linear layers that export as int8 products.

Transformers have outliers, which would leave the other values no bits. A few tokens are huge, so each token has its own
scale. A few channels are large in every token, so part of their size moves into the weights, as in SmoothQuant (Xiao et
al., 2023). That, and training, leave a few huge weights, so groups of channels are mixed by a rotation, as in QuaRot
(Ashkboos et al., 2024).
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

# Without VNNI, a CPU adds pairs of products in 16 bits, which full-range weights would overflow.
_LARGEST_WEIGHT, _LARGEST_INPUT = 64, 127
_MIXED = 16  # channels in a group. More would cost time, and gain little


class _Product(torch.autograd.Function):
    """x (..., in), from -1 to 1, by weight (in, out), times scales (out,)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
        return (x * _LARGEST_INPUT).round() @ weight.float() * scales / _LARGEST_INPUT

    @staticmethod
    def symbolic(graph: Any, x: Any, weight: Any, scales: Any) -> Any:
        constants = torch.tensor(1 / _LARGEST_INPUT), torch.tensor(128).byte()
        step, zero = (graph.op("Constant", value_t=each) for each in constants)
        codes = graph.op("QuantizeLinear", x, step, zero)
        product = graph.op("com.microsoft::MatMulIntegerToFloat", codes, weight, step, scales, zero)
        return product.setType(x.type().with_sizes([*[None] * (x.type().dim() - 1), weight.type().sizes()[1]]))


class _Int8Linear(nn.Module):
    codes: Tensor
    scales: Tensor
    damping: Tensor
    rotation: Tensor

    def __init__(self, layer: nn.Linear, typical: Tensor) -> None:
        """typical: (in,), the size of each channel."""
        super().__init__()
        damping = (typical / typical.mean()).sqrt().clamp(min=1)
        self.register_buffer("rotation", _hadamard(math.gcd(layer.in_features, _MIXED)))
        self._width = layer.in_features
        weight = self._rotated(layer.weight.float() * damping)
        scales = weight.abs().amax(1).clamp(min=1e-12) / _LARGEST_WEIGHT
        self.register_buffer("codes", (weight.T / scales).round().to(torch.int8).contiguous())
        self.register_buffer("scales", scales)
        self.register_buffer("damping", 1 / damping)
        self.bias = layer.bias

    def forward(self, *parts: Tensor) -> Tensor:
        x = self._rotated((torch.cat(parts, -1) if len(parts) > 1 else parts[0]) * self.damping)
        largest = x.abs().amax(-1, keepdim=True) + 1e-12
        product = _Product.apply(x / largest, self.codes, self.scales) * largest
        return product if self.bias is None else product + self.bias

    def _rotated(self, x: Tensor) -> Tensor:
        return (x.reshape(-1, len(self.rotation)) @ self.rotation).reshape(-1, *x.shape[1:-1], self._width)


def _hadamard(size: int) -> Tensor:
    """Orthonormal, with entries of one size. `size` is a power of two."""
    return torch.ones(1, 1) if size == 1 else torch.kron(torch.tensor([[1, 1], [1, -1]]) / 2**0.5, _hadamard(size // 2))


def quantise(network: nn.Module, calls: Iterable[Sequence[Tensor]]) -> None:
    """In place, for each linear layer that these calls of the network use."""
    squares: dict[nn.Module, Any] = defaultdict(float)

    def measure(layer: nn.Module, parts: tuple[Tensor, ...]) -> None:
        tokens = nn.functional.normalize(torch.cat(parts, -1).flatten(0, -2), dim=1)
        squares[layer] += tokens.square().sum(0)

    hooks = [each.register_forward_pre_hook(measure) for each in network.modules() if isinstance(each, nn.Linear)]
    for call in calls:
        network(*call)
    for hook in hooks:
        hook.remove()
    for parent in [each for each in network.modules() if not squares.keys().isdisjoint(each.children())]:
        for name, layer in list(parent.named_children()):
            if isinstance(layer, nn.Linear) and layer in squares:
                setattr(parent, name, _Int8Linear(layer, squares.pop(layer).sqrt()))
