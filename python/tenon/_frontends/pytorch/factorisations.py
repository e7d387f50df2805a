"""LU, Cholesky and Householder factorisations, and what is solved with them.

Each is a loop over columns that updates the whole batch of matrices at once, in float64.
"""

from typing import Any

import torch

from tenon._frontends.pytorch.call import Call, Value, converts, refuse_if, same
from tenon._frontends.pytorch.movement import take_slice
from tenon._frontends.pytorch.terms import Term, positions, repeat, term


def _matrix(call: Call, x: Value) -> Term:
    refuse_if(call.writer.for_gradient, "its gradient")
    return term(call, x, torch.float64)


def _transposed(x: Term) -> Term:
    return x.op("Einsum", equation="...ij->...ji")


def _row(x: Term, index: Term) -> Term:
    return x.op("Gather", [index], axis=-2)


def _column(x: Term, index: Term) -> Term:
    return x.op("Gather", [index], axis=-1)


def _rows(x: Term) -> Term:
    return positions(x.call, x.size(-2), 1)


def _columns(x: Term) -> Term:
    return positions(x.call, x.size(-1))


def _identity(x: Term) -> Term:
    """The identity, with as many rows as `x` and as many matrices."""
    eye = _rows(x).equals(positions(x.call, x.size(-2))).to(torch.float64)
    return _batched(eye, x)


def _batched(x: Term, other: Term) -> Term:
    """Broadcasts the batch of `x` against that of `other`."""
    return x.op("Expand", other.op("Shape", end=-2).op("Concat", [1, 1], axis=0))


def _diagonal(x: Term) -> Term:
    kept = x.where(_rows(x).equals(_columns(x)), 0).reduce("Sum", -1)
    return Term(x.call, take_slice(x.call, kept, -1, 0, x.size(-1)))


def _first_failure(fails: Term) -> Term:
    """LAPACK's `info`: the first position that fails, counted from 1, or else 0."""
    count = fails.size(-1)
    first = (positions(fails.call, count) + 1).where(fails, count + 1).reduce("Min", -1)
    return first.where(first <= count, 0)


def _substitute(a: Term, b: Term, upper: bool, unit: bool = False) -> Term:
    """Solves `a @ x = b`, and reads only one triangle of `a`."""
    count, rows = a.size(-1), _rows(a)

    def step(number: Term, x: Term) -> list[Term]:
        index = count - 1 - number if upper else number
        column = _column(a, index)
        solved = _row(x, index) if unit else _row(x, index) / _row(column, index)
        x = x.unless(rows < index if upper else rows > index, x - column * solved)
        return [x.unless(rows.equals(index), solved)]

    return repeat(count, [_batched(b, a)], step)[0]


def _exchanged(x: Term, index: Term, others: Term) -> Term:
    """Exchanges row `index` of each matrix with the row that `others` gives for that matrix."""
    rows = _rows(x)
    sources = rows.unless(rows.equals(others), index).unless(rows.equals(index), others)
    return x.op("GatherElements", sources.op("Expand", x.op("Shape")), axis=-2)


def _lu(a: Term) -> tuple[Term, Term]:
    """Elimination with partial pivoting. Returns both factors in one, and a column of pivots."""
    call, rows, columns = a.call, _rows(a), _columns(a)
    count = a.size(-2).at_most(a.size(-1))
    steps = positions(call, count, 1)

    def step(index: Term, x: Term, pivots: Term) -> list[Term]:
        largest = abs(_column(x, index)).where(rows >= index, -1).op("ArgMax", axis=-2)
        x = _exchanged(x, index, largest)
        column = _column(x, index)
        pivot = _row(column, index)
        factors = column / pivot.unless(pivot.equals(0), 1)
        updated = (x - factors * _row(x, index)).where(columns > index, factors)
        x = updated.where((rows > index) & (columns >= index), x)
        return [x, pivots.unless(steps.equals(index), largest)]

    factors, pivots = repeat(count, [a, _batched(steps, a)], step)
    return factors, pivots


def _permutation(pivots: Term, factors: Term) -> Term:
    """The matrix that makes the exchanges of rows."""

    def step(index: Term, order: Term) -> list[Term]:
        return [_exchanged(order, index, _row(pivots, index))]

    [order] = repeat(pivots.size(-2), [_batched(_rows(factors), pivots)], step)
    return order.equals(positions(order.call, order.size(-2))).to(torch.float64)


def _solve_lu(factors: Term, pivots: Term, b: Term, transposes: bool = False) -> Term:
    exchange = _permutation(pivots, factors)
    if transposes:
        factors = _transposed(factors)
        x = _substitute(factors, _substitute(factors, b, upper=False), upper=True, unit=True)
        return _transposed(exchange).op("MatMul", x)
    x = _substitute(factors, exchange.op("MatMul", b), upper=False, unit=True)
    return _substitute(factors, x, upper=True)


def _as_lapack(factors: Term, pivots: Term, checks: bool = False) -> list[str]:
    """The factors, the pivots counted from 1, and `info`."""
    info = _first_failure(_diagonal(factors).equals(0))
    if checks:
        factors.call.writer.require(info.equals(0), "a matrix is singular")
    return [factors, pivots.op("Squeeze", [-1]) + 1, info]


def _from_lapack(call: Call, pivots: Value) -> Term:
    return term(call, pivots, torch.int64).unsqueeze(-1) - 1


@converts("_linalg_check_errors")
def _check(call: Call, info: Value, name: str, *_: object) -> None:
    fault = "not positive definite" if "cholesky" in name else "singular"
    call.writer.require(term(call, info).equals(0), f"{name}: a matrix is {fault}")


@converts("linalg_lu_factor_ex")
def _factor(call: Call, a: Value, pivots: bool, checks: bool) -> list[str]:
    refuse_if(not pivots, "pivot=False")
    return _as_lapack(*_lu(_matrix(call, a)), checks)


def _unpacked(factors: Term, pivots: Term) -> list[str]:
    call, count = factors.call, factors.size(-2).at_most(factors.size(-1))
    rows, columns = _rows(factors), _columns(factors)
    lower = factors.where(rows > columns, rows.equals(columns).to(torch.float64))
    return [
        _transposed(_permutation(pivots, factors)),
        take_slice(call, lower, -1, 0, count),
        take_slice(call, factors.where(rows <= columns, 0), -2, 0, count),
    ]


@converts("lu_unpack")
def _unpack(call: Call, factors: Value, pivots: Value, data: bool, order: bool) -> list[str]:
    results = _unpacked(_matrix(call, factors), _from_lapack(call, pivots))
    nothing = call.op("Expand", 0, [0])
    return [
        x if wanted else nothing for x, wanted in zip(results, (order, data, data), strict=True)
    ]


@converts("linalg_lu")
def _factor_and_unpack(call: Call, a: Value, pivots: bool) -> list[str]:
    refuse_if(not pivots, "pivot=False")
    return _unpacked(*_lu(_matrix(call, a)))


@converts("linalg_lu_solve")
def _solve_factored(
    call: Call, lu: Value, pivots: Value, b: Value, left: bool, adjoint: bool
) -> str:
    factors, order, x = _matrix(call, lu), _from_lapack(call, pivots), _matrix(call, b)
    if left:
        return _solve_lu(factors, order, x, adjoint)
    return _transposed(_solve_lu(factors, order, _transposed(x), not adjoint))


@converts("_linalg_solve_ex")
def _solve(call: Call, a: Value, b: Value, left: bool, checks: bool) -> list[str]:
    refuse_if(call.used & {1, 2}, "reading its factors")
    (factors, pivots), x = _lu(_matrix(call, a)), _matrix(call, b)
    if b.rank == 1 or (b.rank == a.rank - 1 and all(map(same, a.shape, b.shape))):
        x = _solve_lu(factors, pivots, x.unsqueeze(-1)).op("Squeeze", [-1])
    elif left:
        x = _solve_lu(factors, pivots, x)
    else:
        x = _transposed(_solve_lu(factors, pivots, _transposed(x), transposes=True))
    return [x, *_as_lapack(factors, pivots, checks)]


@converts("linalg_inv_ex")
def _inverse(call: Call, a: Value, checks: bool) -> list[str]:
    factors, pivots = _lu(_matrix(call, a))
    return [_solve_lu(factors, pivots, _identity(factors)), _as_lapack(factors, pivots, checks)[2]]


def _signed_diagonal(call: Call, a: Value) -> Term:
    """Numbers whose product is the determinant."""
    factors, pivots = _lu(_matrix(call, a))
    diagonal = _diagonal(factors)
    return diagonal.where(pivots.equals(_rows(pivots)).op("Squeeze", [-1]), -diagonal)


converts("_linalg_det")(lambda call, a: [_signed_diagonal(call, a).reduce("Prod", -1)])


@converts("_linalg_slogdet")
def _log_determinant(call: Call, a: Value) -> list[str]:
    diagonal = _signed_diagonal(call, a)
    return [diagonal.op("Sign").reduce("Prod", -1), abs(diagonal).op("Log").reduce("Sum", -1)]


@converts("linalg_solve_triangular")
def _solve_triangular(call: Call, a: Value, b: Value, upper: bool, left: bool, unit: bool) -> str:
    matrix, x = _matrix(call, a), _matrix(call, b)
    if left:
        return _substitute(matrix, x, upper, unit)
    return _transposed(_substitute(_transposed(matrix), _transposed(x), not upper, unit))


@converts("triangular_solve")
def _triangular_solve(call: Call, b: Value, a: Value, *options: bool) -> list[str]:
    upper, transposes, unit = options
    matrix, x = _matrix(call, a), _matrix(call, b)
    used = _transposed(matrix) if transposes else matrix
    return [_substitute(used, x, upper != transposes, unit), _batched(matrix, x)]


@converts("linalg_cholesky_ex")
def _cholesky(call: Call, a: Value, upper: bool, checks: bool) -> list[str]:
    matrix = _transposed(_matrix(call, a)) if upper else _matrix(call, a)
    rows, columns = _rows(matrix), _columns(matrix)

    def step(index: Term, x: Term) -> list[Term]:
        column = _column(x, index)
        column = column / _row(column, index).op("Sqrt")
        x = x.unless(columns > index, x - column * _transposed(column))
        return [x.unless(columns.equals(index), column)]

    lower = repeat(matrix.size(-1), [matrix], step)[0].where(rows >= columns, 0)
    info = _first_failure(~(_diagonal(lower) > 0))
    if checks:
        call.writer.require(info.equals(0), "a matrix is not positive definite")
    return [_transposed(lower) if upper else lower, info]


def _solve_cholesky(factor: Term, b: Term, upper: bool) -> Term:
    first, second = (_transposed(factor), factor) if upper else (factor, _transposed(factor))
    return _substitute(second, _substitute(first, b, upper=False), upper=True)


@converts("cholesky_solve")
def _cholesky_solve(call: Call, b: Value, factor: Value, upper: bool) -> str:
    return _solve_cholesky(_matrix(call, factor), _matrix(call, b), upper)


@converts("cholesky_inverse")
def _cholesky_inverse(call: Call, operand: Value, upper: bool) -> str:
    factor = _matrix(call, operand)
    call.writer.require(~_diagonal(factor).equals(0), "a matrix is singular")
    return _solve_cholesky(factor, _identity(factor), upper)


def _reflected(x: Term, vector: Term, scale: Term) -> Term:
    return x - vector * scale * (vector * x).reduce("Sum", -2, keep=True)


def _householder(a: Term) -> tuple[Term, Term]:
    """LAPACK's `geqrf`: R with the reflectors below its diagonal, and a column of their scales."""
    rows, columns, count = _rows(a), _columns(a), a.size(-2).at_most(a.size(-1))
    steps = positions(a.call, count, 1)

    def step(index: Term, x: Term, scales: Term) -> list[Term]:
        column = _column(x, index)
        head, tail = _row(column, index), column.where(rows > index, 0)
        rest = tail.reduce("SumSquare", -2, keep=True)
        norm = (head * head + rest).op("Sqrt")
        peak = norm.where(1 / head < 0, -norm).where(rest > 0, head)
        scale = ((peak - head) / peak).where(rest > 0, 0)
        vector = (tail / (head - peak).where(rest > 0, 1)).unless(rows.equals(index), 1)
        updated = _reflected(x, vector, scale).where(
            columns > index, vector.where(rows > index, peak)
        )
        x = updated.where((rows >= index) & (columns >= index), x)
        return [x, scales.unless(steps.equals(index), scale)]

    factors, scales = repeat(count, [a, _batched(steps.to(torch.float64), a)], step)
    return factors, scales


def _times_q(factors: Term, scales: Term, b: Term, transposes: bool = False) -> Term:
    rows, count = _rows(factors), scales.size(-2)

    def step(number: Term, x: Term) -> list[Term]:
        index = number if transposes else count - 1 - number
        vector = _column(factors, index).where(rows > index, rows.equals(index).to(torch.float64))
        return [_reflected(x, vector, _row(scales, index))]

    return repeat(count, [b], step)[0]


@converts("geqrf")
def _reflectors(call: Call, a: Value) -> list[str]:
    factors, scales = _householder(_matrix(call, a))
    return [factors, scales.op("Squeeze", [-1])]


@converts("ormqr")
def _multiply_by_q(call: Call, a: Value, tau: Value, b: Value, *options: Any) -> str:
    left, transposes = options
    factors, scales, x = _matrix(call, a), _matrix(call, tau).unsqueeze(-1), _matrix(call, b)
    if left:
        return _times_q(factors, scales, x, transposes)
    return _transposed(_times_q(factors, scales, _transposed(x), not transposes))


@converts("linalg_qr")
def _qr(call: Call, a: Value, mode: str) -> list[str]:
    factors, scales = _householder(_matrix(call, a))
    count = factors.size(-2) if mode == "complete" else scales.size(-2)
    q = _times_q(factors, scales, Term(call, take_slice(call, _identity(factors), -1, 0, count)))
    r = take_slice(call, factors.where(_rows(factors) <= _columns(factors), 0), -2, 0, count)
    return [call.op("Expand", 0, [0]) if mode == "r" else q, r]
