"""The GPU kernels of the scan. A program walks a chunk of ROWS rows for BLOCK channels.

Each direction takes three launches. The first sums up every chunk as `after = decay * before +
gain`; `carry` chains those from chunk to chunk; the last walks each chunk again from its true
start. Nothing is added atomically, so results repeat bit for bit.

Rows are (T, E), A is (N, E), and what is kept for each chunk is (chunks, N, E). `d_x` is the
gradient with respect to x.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs

import math

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1 / math.log(2))


@triton.jit
def _channels(E: tl.constexpr, N: tl.constexpr, BLOCK: tl.constexpr):
    """This program's channels (1, BLOCK), which of them exist, and the states (N, 1)."""
    e = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    return e, e < E, tl.arange(0, N)[:, None]


@triton.jit
def _row(rows, t, e, E: tl.constexpr):
    return tl.load(rows + t * E + e, e < E, 0.0).to(tl.float32)


@triton.jit
def _softplus(x):
    small = tl.exp(-tl.abs(x))
    # Most steps are so small that 1 + small would round their digits away.
    series = small * (1 - small * (1 / 2 - small * (1 / 3 - small * (1 / 4 - small / 5))))
    return tl.maximum(x, 0.0) + tl.where(small < 1 / 16, series, tl.log(1 + small))


@triton.jit
def _decay(dt, a, position):
    return tl.where(position == 0, 0.0, tl.exp2(dt * LOG2_E * a))


@triton.jit(do_not_specialize=["length"])
def sum_up_forward(
    u,
    step,
    step_bias,
    A,
    B,
    positions,
    decays,
    gains,
    length,
    E: tl.constexpr,
    N: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    chunk = tl.program_id(0).to(tl.int64)
    e, real, n = _channels(E, N, BLOCK)
    a, bias = _row(A, n, e, E), _row(step_bias, 0, e, E)
    h = tl.zeros((N, BLOCK), tl.float32)
    total_decay = h + 1
    for t in range(chunk * ROWS, tl.minimum(chunk * ROWS + ROWS, length)):
        dt = _softplus(_row(step, t, e, E) + bias)
        decay = _decay(dt, a, tl.load(positions + t))
        h = decay * h + dt * _row(u, t, e, E) * tl.load(B + t * N + n)
        total_decay *= decay
    tl.store(decays + (chunk * N + n) * E + e, total_decay, real)
    tl.store(gains + (chunk * N + n) * E + e, h, real)


@triton.jit(do_not_specialize=["length"])
def sum_up_backward(
    step,
    step_bias,
    A,
    C,
    z,
    positions,
    d_out,
    decays,
    gains,
    length,
    E: tl.constexpr,
    N: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """The gain is the gradient that a chunk's own outputs give to the state before it."""
    chunk = tl.program_id(0).to(tl.int64)
    e, real, n = _channels(E, N, BLOCK)
    a, bias = _row(A, n, e, E), _row(step_bias, 0, e, E)
    d_before = tl.zeros((N, BLOCK), tl.float32)
    total_decay = d_before + 1
    for t in range(chunk * ROWS, tl.minimum(chunk * ROWS + ROWS, length)):
        total_decay *= _decay(_softplus(_row(step, t, e, E) + bias), a, tl.load(positions + t))
        z_t = _row(z, t, e, E)
        d_y = _row(d_out, t, e, E) * z_t * tl.sigmoid(z_t)
        d_before += total_decay * d_y * tl.load(C + t * N + n)
    tl.store(decays + (chunk * N + n) * E + e, total_decay, real)
    tl.store(gains + (chunk * N + n) * E + e, d_before, real)


@triton.jit(do_not_specialize=["chunks"])
def carry(
    decays,
    gains,
    first,  # (N, E): what enters the first chunk visited
    entering,
    last,  # (N, E): what leaves the last
    chunks,
    SIZE: tl.constexpr,  # N E
    REVERSE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    cell = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    real = cell < SIZE
    h = tl.load(first + cell, real, 0.0)
    # This loop is serial, so fetch far ahead of it.
    for visited in tl.range(chunks.to(tl.int64), num_stages=8):
        at = (chunks - 1 - visited if REVERSE else visited) * SIZE + cell
        after = tl.load(decays + at, real, 0.0) * h + tl.load(gains + at, real, 0.0)
        tl.store(entering + at, h, real)
        h = after
    tl.store(last + cell, h, real)


@triton.jit(do_not_specialize=["length"])
def forward(
    u,
    step,
    step_bias,
    A,
    B,
    C,
    D,
    z,
    positions,
    states_before,
    out,
    length,
    E: tl.constexpr,
    N: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    chunk = tl.program_id(0).to(tl.int64)
    e, real, n = _channels(E, N, BLOCK)
    a, bias, skip = _row(A, n, e, E), _row(step_bias, 0, e, E), _row(D, 0, e, E)
    h = _row(states_before, chunk * N + n, e, E)
    for t in range(chunk * ROWS, tl.minimum(chunk * ROWS + ROWS, length)):
        u_t, z_t = _row(u, t, e, E), _row(z, t, e, E)
        dt = _softplus(_row(step, t, e, E) + bias)
        h = _decay(dt, a, tl.load(positions + t)) * h + dt * u_t * tl.load(B + t * N + n)
        y = tl.sum(h * tl.load(C + t * N + n), 0, keep_dims=True) + skip * u_t
        tl.store(out + t * E + e, y * z_t * tl.sigmoid(z_t), real)


@triton.jit(do_not_specialize=["length"])
def backward(
    u,
    step,
    step_bias,
    A,
    B,
    C,
    D,
    z,
    positions,
    states_before,
    d_states_after,
    d_out,
    d_u,
    d_step,
    d_z,
    row_shares,  # (blocks, T, 2 N): each block's share of d_B and d_C
    channel_shares,  # (workers, N + 2, E): each worker's share of d_A, d_step_bias and d_D
    scratch,  # (workers, blocks, ROWS, N, BLOCK)
    length,
    E: tl.constexpr,
    N: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """A fixed number of workers take the chunks in turn, so scratch does not grow with T."""
    worker, block = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    e, real, n = _channels(E, N, BLOCK)
    a, bias, skip = _row(A, n, e, E), _row(step_bias, 0, e, E), _row(D, 0, e, E)
    history = scratch + (worker * tl.num_programs(1) + block) * ROWS * N * BLOCK
    history += n * BLOCK + tl.arange(0, BLOCK)[None, :]
    d_a = tl.zeros((N, BLOCK), tl.float32)
    d_bias = tl.zeros((1, BLOCK), tl.float32)
    d_skip = tl.zeros((1, BLOCK), tl.float32)

    for chunk in range(worker, tl.cdiv(length, ROWS), tl.num_programs(0)):
        start = chunk * ROWS
        rows = tl.minimum(length - start, ROWS)
        h = _row(states_before, chunk * N + n, e, E)
        for row in range(rows):
            t = start + row
            dt = _softplus(_row(step, t, e, E) + bias)
            kept = _decay(dt, a, tl.load(positions + t)) * h
            h = kept + dt * _row(u, t, e, E) * tl.load(B + t * N + n)
            tl.store(history + row * N * BLOCK, kept)
        tl.debug_barrier()

        d_h = _row(d_states_after, chunk * N + n, e, E)
        for done in range(rows):
            t = start + rows - 1 - done
            u_t, z_t, raw_step = _row(u, t, e, E), _row(z, t, e, E), _row(step, t, e, E) + bias
            b, c = tl.load(B + t * N + n), tl.load(C + t * N + n)
            dt, gate = _softplus(raw_step), tl.sigmoid(z_t)
            kept = tl.load(history + (t - start) * N * BLOCK)
            h = kept + dt * u_t * b
            y = tl.sum(h * c, 0, keep_dims=True) + skip * u_t

            d_gated = _row(d_out, t, e, E) * gate
            d_y = d_gated * z_t
            d_h += d_y * c
            d_drive = tl.sum(d_h * b, 0, keep_dims=True)
            d_dt = tl.sum(d_h * kept * a, 0, keep_dims=True) + d_drive * u_t
            d_step_t = d_dt * tl.sigmoid(raw_step)
            share = row_shares + (block * length + t) * 2 * N + n
            tl.store(share, tl.sum(d_h * (dt * u_t), 1, keep_dims=True))
            tl.store(share + N, tl.sum(d_y * h, 1, keep_dims=True))
            tl.store(d_u + t * E + e, d_drive * dt + d_y * skip, real)
            tl.store(d_step + t * E + e, d_step_t, real)
            tl.store(d_z + t * E + e, d_gated * y * (1 + z_t * (1 - gate)), real)
            d_a += d_h * kept * dt
            d_bias += d_step_t
            d_skip += d_y * u_t
            d_h *= _decay(dt, a, tl.load(positions + t))
        tl.debug_barrier()

    shares = channel_shares + worker * (N + 2) * E + e
    tl.store(shares + n * E, d_a, real)
    tl.store(shares + N * E, d_bias, real)
    tl.store(shares + (N + 1) * E, d_skip, real)
