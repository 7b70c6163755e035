"""The Mamba-1 block, on bags packed end to end. Its state dict is mamba-ssm's."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from reconmil_core.models.inference import Linear, linear, slab_rows
from reconmil_core.models.scan import (
    bag_positions,
    carries_state,
    causal_conv_silu,
    selective_scan,
)

STATES = 16
TAPS = 4
EXPANSION = 2
INITIAL_STEP_RANGE = (0.001, 0.1)


class Scan(nn.Module):
    """What lies between Mamba's two projections.

    T rows, d wide outside and E channels inside; N states a channel; R the steps' rank.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        channels = EXPANSION * width
        self.rank = math.ceil(width / 16)
        self.conv1d = nn.Conv1d(channels, channels, TAPS, groups=channels)
        self.x_proj = Linear(channels, self.rank + 2 * STATES, bias=False)
        self.dt_proj = nn.Linear(self.rank, channels)

        # The projection keeps its input's variance. Its bias is the inverse softplus of
        # log-uniform steps, so that the channels start with memories of every length.
        nn.init.uniform_(self.dt_proj.weight, -(self.rank**-0.5), self.rank**-0.5)
        low, high = map(math.log, INITIAL_STEP_RANGE)
        steps = torch.exp(torch.rand(channels) * (high - low) + low)
        self.dt_proj.bias = nn.Parameter(steps.expm1().log())

        self.A_log = nn.Parameter(torch.arange(1.0, STATES + 1).log().repeat(channels, 1))
        self.D = nn.Parameter(torch.ones(channels))

    def scan(self, u: Tensor, z: Tensor, positions: Tensor, state: Tensor | None = None) -> Tensor:
        """(T, E) inputs and gates -> (T, E). Leading rows that have no gate give no output."""
        assert self.conv1d.bias is not None
        u = causal_conv_silu(u, self.conv1d.weight.squeeze(1), self.conv1d.bias, positions)
        if lead_in := len(u) - len(z):
            u, positions = u[lead_in:], positions[lead_in:]
        step, B, C = self.x_proj(u).split([self.rank, STATES, STATES], dim=1)
        return selective_scan(
            u=u,
            step=linear(step, self.dt_proj.weight),  # (T, R) -> (T, E)
            step_bias=self.dt_proj.bias,
            A=-self.A_log.float().exp(),
            B=B,
            C=C,
            D=self.D,
            z=z,
            positions=positions,
            state=state,
        )


class Mamba(Scan):
    def __init__(self, width: int) -> None:
        in_proj = nn.Linear(width, 2 * EXPANSION * width, bias=False)  # drawn first, as it runs
        super().__init__(width)
        self.in_proj = in_proj
        self.out_proj = Linear(EXPANSION * width, width, bias=False)

    def forward(self, x: Tensor, lengths: Sequence[int]) -> Tensor:
        """(T, d) -> (T, d). Each bag of `lengths` gives what it would give alone."""
        if sum(lengths) != len(x):
            raise ValueError(f"The bags have {sum(lengths)} rows in all but x has {len(x)}.")
        positions = bag_positions(lengths, x.device)
        if torch.is_grad_enabled() or len(x) <= slab_rows(x) or not carries_state(x.device):
            return self._mix(x, positions)
        return self._mix_in_slabs(x, positions, slab_rows(x))

    def _mix_in_slabs(self, x: Tensor, positions: Tensor, n_rows: int) -> Tensor:
        """Hand the state from slab to slab, so that only the result grows with the bag."""
        state = x.new_zeros(self.A_log.shape, dtype=torch.float32)
        first = self._mix(x[:n_rows], positions[:n_rows], state)
        out = first.new_empty(x.shape)
        out[:n_rows] = first
        for start in range(n_rows, len(x), n_rows):
            rows = slice(start - (TAPS - 1), start + n_rows)
            out[start : rows.stop] = self._mix(x[rows], positions[rows], state, lead_in=TAPS - 1)
        return out

    def _mix(
        self, x: Tensor, positions: Tensor, state: Tensor | None = None, *, lead_in: int = 0
    ) -> Tensor:
        """The first `lead_in` rows only feed the convolution, and give no output."""
        # Two products leave both halves contiguous, and their gradients need no joining.
        u_weight, z_weight = self.in_proj.weight.chunk(2)
        u, z = linear(x, u_weight), linear(x[lead_in:] if lead_in else x, z_weight)
        return self.out_proj(self.scan(u, z, positions, state))
