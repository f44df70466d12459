"""NumPy's own functions on traced arrays. Each case is one expression, run with each library as `np`."""

from functools import partial

import numpy

import nbops.numpy
from tests.cases import INEXACT, REAL, Case

CASES = []


def traced(expression, *args):
    """On plain arrays these functions are NumPy's own, and there would be nothing to test."""
    arrays = [numpy.asarray(x) if isinstance(x, list) else x for x in args]
    return nbops.vjp(partial(expression, nbops.numpy), *arrays)[0]


def add(name, expression, *shapes, low=0.3, high=1.3, signed=False, dtypes=INEXACT, **options):
    """In `shapes`, None is the size under test."""

    def make(rng, n):
        sized = [[n if length is None else length for length in shape] for shape in shapes or [(None, 4)]]
        return [
            rng.uniform(low, high, shape) * (rng.choice([-1, 1], shape) if signed else 1) for shape in sized
        ]

    wrt = tuple(range(len(shapes) or 1))
    functions = partial(traced, expression), partial(expression, numpy)
    CASES.append(Case(f"numpy.{name}", *functions, make, wrt, dtypes=dtypes, **{"gpu": True} | options))


def add_each(names, *shapes, arguments=(), **options):
    for name in names.split():
        add(name, lambda np, *xs, name=name: getattr(np, name)(*xs, *arguments), *shapes, **options)


MATRIX, ROW, CUBE = (None, 4), (4,), (2, None, 4)
DOUBLE = (numpy.float64, numpy.complex128)
MASK = numpy.array([True, False, True, True])

# Elementwise
add_each("negative positive square reciprocal sqrt conjugate real imag angle sign absolute")
add_each("exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsinh", high=1.2)
add_each("arcsin arccos arctan arctanh", low=-0.7, high=0.7)
add_each("arccosh", low=1.3, high=3)
add_each(
    "cbrt fabs deg2rad radians rad2deg degrees floor ceil trunc rint round modf frexp",
    signed=True,
    dtypes=REAL,
)
add_each("add subtract multiply divide power", MATRIX, ROW)
add_each("float_power", MATRIX, ROW, dtypes=(numpy.float64,))
add_each("hypot arctan2 logaddexp logaddexp2 copysign heaviside", MATRIX, ROW, signed=True, dtypes=REAL)
add_each(
    "maximum minimum fmax fmin remainder fmod floor_divide divmod", MATRIX, ROW, signed=True, dtypes=REAL
)
add("ldexp", lambda np, x: np.ldexp(x, [1, -2, 0, 3]), dtypes=REAL)
add("constant powers", lambda np, x: (np.power(x, 2), np.power(x, -1.5), np.power(x, 0), np.power(2, x)))
add(
    "clip",
    lambda np, x, y: (np.clip(x, y, 1.1), np.clip(x, max=y), np.clip(x, None, None)),
    MATRIX,
    ROW,
    dtypes=REAL,
)
add("where", lambda np, x, y: (np.where(MASK, x, y), np.where(MASK, 2.0, x)), MATRIX, ROW)
add("nan_to_num", lambda np, x: np.nan_to_num(np.where(MASK, x, np.inf), posinf=3))
add("astype", lambda np, x: np.astype(x, np.result_type(x, 1j)))
add("polyval", lambda np, p, x: np.polyval(p, x), ROW, MATRIX)
KNOTS = numpy.array([0.0, 1.0, 2.0, 3.0])
add(
    "interp",
    lambda np, x, shift, fp: (
        np.interp(np.multiply(x, 4) - 1.5, KNOTS + np.divide(shift, 4), fp, right=fp[1]),
        np.interp(np.multiply(x, 9), KNOTS + np.divide(shift, 4), fp, period=3.7),
    ),
    MATRIX,
    ROW,
    ROW,
    dtypes=(numpy.float64,),
)
add(
    "trapezoid",
    lambda np, y, x: (np.trapezoid(y, x), np.trapezoid(y, dx=2, axis=0)),
    MATRIX,
    ROW,
)
add("sinc", lambda np, x: np.sinc(x), low=-1.5, high=1.5)
add("real_if_close", lambda np, x: np.real_if_close(np.multiply(x, 1 + 1e-20j)))
add("select", lambda np, x, y: np.select([MASK[::-1] & MASK, MASK], [x, 2.0], y), MATRIX, ROW)
add(
    "gradient",
    lambda np, f, shift: (
        *np.gradient(f, shift[0], axis=(0, 2)),
        np.gradient(f, KNOTS + np.divide(shift, 4), axis=-1, edge_order=2),
    ),
    CUBE,
    ROW,
)
add(
    "convolve",
    lambda np, x, y: (np.convolve(x, y), np.convolve(x, y, "valid"), np.correlate(x, y[:2], "same")),
    (None,),
    ROW,
    empty=False,
)

# Creation
add(
    "array",
    lambda np, x, y: (np.array([[x[0], y[1]], (x[2], x[1])], ndmin=3), np.asarray(x), np.copy(y)),
    ROW,
    ROW,
)
add(
    "full",
    lambda np, x, y: (np.full((2, 4), y), np.full_like(x, y[0]), np.ones_like(x), np.zeros_like(x, shape=3)),
    MATRIX,
    ROW,
)
add(
    "linspace",
    lambda np, x, y: np.linspace(x, y, 5, False, True, axis=1),
    MATRIX,
    ROW,
)
add("geomspace", lambda np, x, y: np.geomspace(x, y, 4, axis=-1), MATRIX, ROW, dtypes=DOUBLE, gpu=False)
add("logspace", lambda np, y, x: np.logspace(y, 1.0, 3, base=x, axis=1), ROW, MATRIX, dtypes=DOUBLE)
add(
    "meshgrid",
    lambda np, x, y: (*np.meshgrid(x, y, y), *np.meshgrid(x, y, indexing="ij", sparse=True)),
    (None,),
    ROW,
)
add("diag", lambda np, x, y: (np.diag(x, 1), np.diag(y, -2)), MATRIX, (None,))
add_each("diagonal trace", CUBE, arguments=(-1, 2, 0))
add_each("triu tril", CUBE, arguments=(1,))

# Shape
add("broadcast", lambda np, x, y: (np.broadcast_to(y, (2, 3, 4)), *np.broadcast_arrays(x, y)), MATRIX, ROW)
add("reshape", lambda np, x: [np.reshape(x, (2, -1), order) for order in "CF"])
add("ravel", lambda np, x: [np.ravel(np.transpose(x), order) for order in "CF"], CUBE)
add(
    "transpose",
    lambda np, x: (np.transpose(x, (2, 0, 1)), np.swapaxes(x, 0, -1), np.moveaxis(x, (0, 1), (2, 0))),
    CUBE,
)
add("squeeze", lambda np, x: np.squeeze(np.expand_dims(x, (0, -1)), 0))
add_each("atleast_1d atleast_2d atleast_3d", (None,), ROW)
add("concatenate", lambda np, x, y: (np.concatenate([x, [y], x], -2), np.append(x, y)), MATRIX, ROW)
for _name in ("stack", "hstack", "vstack", "dstack", "column_stack"):
    add(_name, lambda np, x, y, name=_name: getattr(np, name)([x, y, x]), (None,), (None,))
add(
    "split",
    lambda np, x: [
        *np.split(x, [1, 3], -1),
        *np.array_split(x, 2),
        *np.unstack(x, axis=1),
    ],
)
add("block", lambda np, x, y: np.block([[x, x[:, :1]], [y, y[0]]]), MATRIX, ROW)
add("insert", lambda np, x, y: np.insert(x, [3, 0, 3], y[1:], 1), MATRIX, ROW)
add("r_ and c_", lambda np, x, y: (np.r_[1, x, y[0], y], np.c_[x, x]), (None,), ROW)
add("split by name", lambda np, x: [*np.vsplit(x, 2), *np.hsplit(x, [1]), *np.dsplit(x, [3])], CUBE)
add_each("flip flipud fliplr rot90")
add("roll", lambda np, x: (np.roll(x, 3), np.roll(x, (1, -1), (0, 2))), CUBE)
for _mode in ("edge", "wrap", "reflect", "symmetric", "linear_ramp", "mean", "median", "maximum", "minimum"):
    add(f"pad {_mode}", lambda np, x, mode=_mode: np.pad(x, ((1, 2), (6, 0)), mode), dtypes=REAL, empty=False)
add(
    "pad constant",
    lambda np, x, y: np.pad(x, 2, constant_values=np.reshape(y, (2, 2))),
    MATRIX,
    ROW,
)
add(
    "pad odd",
    lambda np, x: [np.pad(x, (9, 2), mode, reflect_type="odd") for mode in ("reflect", "symmetric")],
    empty=False,
)

# Selection
add(
    "take",
    lambda np, x: (
        np.take(x, [[3, 3], [-1, 0]], 1),
        np.take(x, 9, -1, mode="wrap"),
        np.delete(x, 1, 1),
    ),
)
add("take_along_axis", lambda np, x: np.take_along_axis(x, numpy.array([[1, 1, 0]]), 1))
add("sort", lambda np, x: (np.sort(x), np.sort(x, None)), dtypes=REAL)
add("partition", lambda np, x: np.partition(x, 2), dtypes=(numpy.float64,), gpu=False)
add(
    "getitem",
    lambda np, x: [x[i] for i in (1, np.s_[::-1, 1:, None], np.s_[..., MASK], np.s_[[0, 0], :, [1, 1]])],
    CUBE,
)


def assigned(np, x, y):
    x, y = np.array(x), np.asarray(y)
    x[..., [0, 2, 0]] = y[:3] * y[1:]
    x[1][:, 1] *= y[0]
    np.add.at(x, ([0, 0], ..., [3, 3]), y[3])
    np.fill_diagonal(x[0], y[2:])
    return x


add("setitem", assigned, CUBE, ROW)

# Reductions
for _name in ("sum", "prod", "mean", "var", "std", "min", "max", "ptp", "median"):
    add(
        _name,
        lambda np, x, name=_name: [getattr(np, name)(x, axis, keepdims=axis == -1) for axis in (-1, (2, 0))],
        CUBE,
        dtypes=REAL if _name in ("min", "max", "ptp", "median") else INEXACT,
        empty=_name != "median",
    )
for _name, _options in {
    "sum": {"initial": 2},
    "prod": {"initial": 2},
    "mean": {},
    "std": {"ddof": 1},
    "max": {"initial": 1},
}.items():
    add(
        f"{_name} where",
        lambda np, x, name=_name, options=_options: getattr(np, name)(x, 1, where=MASK, **options),
        dtypes=REAL,
    )
add("cumulative", lambda np, x: [f(x, axis) for f in (np.cumsum, np.cumprod) for axis in (0, 1)])
add("cumulative_sum", lambda np, x: np.cumulative_sum(x, axis=0, include_initial=True))
add("logaddexp.reduce", lambda np, x: np.logaddexp.reduce(x, 1, initial=0.5, where=MASK), dtypes=REAL)
add("logaddexp.accumulate", lambda np, x: np.logaddexp.accumulate(x), dtypes=REAL, gpu=False)
add("add.reduceat", lambda np, x: np.add.reduceat(x, [0, 3, 1, 1], 1))
add("bincount", lambda np, w: np.bincount([3, 0, 3, 1], w, 6), ROW, dtypes=(numpy.float64,))
add(
    "quantile",
    lambda np, x, q: (np.quantile(x, q, (2, 0)), np.percentile(x, 40, -1, method="hazen")),
    CUBE,
    (2,),
    low=0.1,
    high=0.9,
    dtypes=REAL,
    empty=False,
)
add(
    "cov",
    lambda np, x, y, w: (np.cov(x, y, fweights=[1, 2, 1, 3], aweights=np.real(w)), np.corrcoef(x, y)),
    MATRIX,
    ROW,
    ROW,
    dtypes=DOUBLE,
    empty=False,
)
add("diff", lambda np, x, y: np.diff(x, 2, prepend=y[0], append=x), MATRIX, ROW)
add(
    "ufunc methods",
    lambda np, x: (
        np.add.reduce(x),
        np.multiply.accumulate(x, 1),
        np.subtract.outer(x, x),
    ),
)

# Products
add(
    "matmul vectors",
    lambda np, x, y: [np.matmul(*pair) for pair in ((x, y), (y, y), (y, np.transpose(x)))],
    MATRIX,
    ROW,
)
add("matmul broadcast", lambda np, x, y: np.matmul(x, y), (2, 1, None, 4), (3, 4, 2))
add_each("dot", CUBE, (3, 4, 2))
add_each("inner outer kron", MATRIX, ROW)
add_each("cross", (None, 3), (3,))
add_each("vdot", (None,), (None,))
add(
    "vector products",
    lambda np, x, y: (np.matvec(x, y), np.vecdot(x, y)),
    CUBE,
    ROW,
)
add("tensordot", lambda np, x, y: (np.tensordot(x, y, ([2, 0], [0, 1])), np.tensordot(x, y, 1)), CUBE, (4, 2))
add(
    "einsum",
    lambda np, x, y, z: (np.einsum("...ij,jj,k...->ik...", x, y, z), np.einsum(y, [0, 1], z, [0, 2])),
    CUBE,
    (4, 4),
    (4, 2),
)
add(
    "vector norms",
    lambda np, x: [np.linalg.norm(x, order, 1) for order in (None, 1, 3, -1.5, np.inf, -np.inf, 0)],
    signed=True,
)
add(
    "matrix norms",
    lambda np, x: [np.linalg.norm(x, order, (2, 0), True) for order in ("fro", 1, -1, np.inf)],
    CUBE,
    signed=True,
)
add(
    "singular norms",
    lambda np, x: [np.linalg.norm(x, order, (2, 0)) for order in (2, -2, "nuc")],
    CUBE,
    signed=True,
)


def _projectors(np, square, tall):
    """What does not depend on the signs of the vectors."""
    (values, vectors), (u, _, vh) = np.linalg.eigh(square), np.linalg.svd(tall)
    columns = (
        vectors[..., :1],
        u[..., 2:],
        np.swapaxes(vh, 1, 2)[..., :1],
        np.linalg.svd(tall, False)[0][..., 1:],
    )
    return values, *(x * np.conj(np.swapaxes(x, 1, 2)) for x in columns)


def _general_eigenproblem(np, noise):
    a = 0.1 * np.tanh(noise) + numpy.array([[1.0, 4], [-1, 1]])
    return *np.linalg.eig(a), np.linalg.eigvals(a)


add("eig", _general_eigenproblem, (None, 2, 2), signed=True, dtypes=DOUBLE[:1])
add("eigh and svd", _projectors, (None, 2, 2), (None, 3, 2), signed=True, dtypes=DOUBLE[:1])
for _name in ("fft", "ifft", "rfft", "irfft"):
    _dtypes = REAL if _name == "rfft" else INEXACT
    add(
        _name,
        lambda np, x, name=_name: [
            getattr(np.fft, name)(x, n, norm=norm) for n, norm in ((None, None), (3, "ortho"), (9, "forward"))
        ],
        dtypes=_dtypes,
    )
    add(
        _name + "n",
        lambda np, x, name=_name: getattr(np.fft, name + "n")(x, (3, 4), (2, 0)),
        CUBE,
        dtypes=_dtypes,
    )
add("fftshift", lambda np, x: (np.fft.fftshift(x), np.fft.ifftshift(x, 0)))
