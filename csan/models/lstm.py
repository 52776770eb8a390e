"""An LSTM's cell: the equations, and the same in half as many operations."""

from typing import Any

import torch
from torch import Tensor

from csan.models.compiler import compilable


def equations(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The new (h, c), from the gates (R, 4H) before activation: input, forget, output, candidate.

    c keeps its type. h only meets products, so it takes the gates'.
    """
    write, keep, show, candidate = gates.to(cell.dtype).chunk(4, 1)
    cell = keep.sigmoid() * cell + write.sigmoid() * candidate.tanh()
    return (show.sigmoid() * cell.tanh()).to(gates.dtype), cell


class _Cell(torch.autograd.Function):
    """The cell is three products, each of a gate and a value. One tensor (R, 6, H) holds the gates and then their
    values, so that each factor's gradient comes from the one three places away."""

    @staticmethod
    def forward(ctx: Any, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        factors = torch.cat([gates, cell, cell], 1).unflatten(1, (6, -1))
        write, keep, show, candidate, old, squashed = factors.unbind(1)
        factors[:, :3].sigmoid_()
        cell = (keep * old).addcmul_(write, candidate.tanh_())
        torch.tanh(cell, out=squashed)
        ctx.save_for_backward(factors)
        return torch.mul(show, squashed, out=gates.new_empty(cell.shape)), cell

    @staticmethod
    def backward(ctx: Any, to_h: Tensor, to_cell: Tensor) -> tuple[Tensor, Tensor]:
        (factors,) = ctx.saved_tensors
        _, _, show, candidate, _, squashed = factors.unbind(1)
        to_cell = torch.addcmul(to_cell, show, torch.ops.aten.tanh_backward(to_h, squashed))
        to_partners = factors * to_cell[:, None]
        torch.mul(squashed, to_h, out=to_partners[:, 5])
        to_gates = to_h.new_empty(len(to_h), 4, to_h.shape[1])
        torch.ops.aten.sigmoid_backward(to_partners[:, 3:], factors[:, :3], grad_input=to_gates[:, :3])
        torch.ops.aten.tanh_backward(to_partners[:, 0], candidate, grad_input=to_gates[:, 3])
        return to_gates.flatten(1), to_partners[:, 1]


lstm = compilable(equations, eager=_Cell.apply)
