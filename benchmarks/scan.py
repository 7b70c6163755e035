"""Time the selective scan beside a torch loop over the rows, on the same inputs.

python benchmarks/scan.py [--device cuda] [--patches 10000] [--channels 512]
"""

import argparse
import math
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from reconmil_core.models.mamba import STATES
from reconmil_core.models.scan import bag_positions, scan_backend, selective_scan

SECONDS_PER_FIGURE = 2.0
MIN_RUNS = 2


def torch_loop(
    u: Tensor,
    step: Tensor,
    step_bias: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    z: Tensor,
) -> Tensor:
    """A strict baseline: unlike mamba-ssm's reference loop, it builds no (T, E, N) tensor."""
    dt = softplus(step + step_bias)
    h = torch.zeros_like(A)
    rows = []
    for dt_row, drive, b, c in zip(dt[:, :, None], (dt * u)[:, :, None], B, C, strict=True):
        h = torch.exp(dt_row * A) * h + drive * b
        rows.append(h @ c)
    return (torch.stack(rows) + D * u) * silu(z)


def make_inputs(patches: int, channels: int, device: torch.device) -> dict[str, Tensor]:
    torch.manual_seed(0)
    inputs = {name: torch.randn(patches, channels) for name in ("u", "step", "z")}
    inputs |= {name: torch.randn(patches, STATES) for name in ("B", "C")}
    inputs["step_bias"] = torch.linspace(-7, -2, channels)
    inputs["A"] = -torch.arange(1.0, STATES + 1).repeat(channels, 1)
    inputs["D"] = torch.ones(channels)
    return {name: tensor.to(device).requires_grad_() for name, tensor in inputs.items()}


def best_ms(run: Callable[[], object], device: torch.device) -> float:
    """The minimum leaves out the first run's compiling."""
    best, runs, deadline = math.inf, 0, time.perf_counter() + SECONDS_PER_FIGURE
    while runs < MIN_RUNS or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        torch.get_device_module(device).synchronize()
        best, runs = min(best, time.perf_counter() - start), runs + 1
    return 1000 * best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--patches", type=int, default=10_000)
    parser.add_argument("--channels", type=int, default=512)
    args = parser.parse_args()

    inputs = make_inputs(args.patches, args.channels, args.device)
    positions = bag_positions([args.patches], args.device)
    d_out = torch.randn_like(inputs["u"])

    def ours() -> Tensor:
        return selective_scan(**inputs, positions=positions)

    def loop() -> Tensor:
        return torch_loop(**inputs)

    def with_backward(scan: Callable[[], Tensor]) -> Callable[[], object]:
        return lambda: torch.autograd.grad(scan(), list(inputs.values()), d_out)

    backend = scan_backend(args.device)
    print(
        f"{args.patches:,} patches, {args.channels} channels, float32, "
        f"{args.device}, {torch.get_num_threads()} threads"
    )
    with torch.no_grad():
        expected = loop()
        error = (ours() - expected).abs().max() / expected.abs().max()
    print(f"Largest difference from the loop, over its largest value: {error:.1e}\n")
    print(f"{'ms':<22}{'torch loop':>12}{backend:>12}{'ratio':>9}")
    for name, wrap in (("forward", torch.no_grad()), ("forward and backward", with_backward)):
        loop_ms, our_ms = (best_ms(wrap(scan), args.device) for scan in (loop, ours))
        print(f"{name:<22}{loop_ms:>12.1f}{our_ms:>12.2f}{loop_ms / our_ms:>8.1f}x")


if __name__ == "__main__":
    main()
