"""A Ragged of GPU arrays beside its twin on the host: the same results and errors, in the user's arrays."""

import copy
import pickle
import re

import numpy as np
import pytest

import nbops
from nbops import ragged, special
from nbops.ragged import Ragged
from tests.gpu.devices import HARDWARE, LIBRARIES, assert_same, library_of, to_device, to_host

VALUES, SPLITS = np.array([3.0, -1, 4, 1, -5, 9, 2, 6]), np.array([0, 3, 3, 4, 8])
each_library = pytest.mark.parametrize("library", LIBRARIES)
# Its arrays have no operators, and cannot be pickled.
each_library_but_numba = pytest.mark.parametrize("library", [name for name in LIBRARIES if name != "numba"])


class Arrays:
    """What an expression takes, on the host or in a library."""

    def __init__(self, library=None):
        self.library = library

    def __call__(self, x, dtype=None):
        x = np.array(x, dtype)
        return to_device(x, self.library) if self.library else x

    @property
    def r(self):
        return Ragged(self(VALUES), self(SPLITS))

    @property
    def nested(self):
        return Ragged(self.r, self([0, 1, 1, 4], np.int32))

    @property
    def vectors(self):
        return Ragged(self(np.outer(VALUES, [1, -2])), self(SPLITS))

    @property
    def holes(self):
        return Ragged(self([1, np.nan, 4, np.nan, -np.inf, 2, np.inf, 0]), self([0, 3, 3, 4, 5, 6, 8]))


HOST = Arrays()


def opened(x):
    """The arrays in a result, splits included."""
    if isinstance(x, Ragged):
        return [x.flat_values, *x.nested_row_splits]
    return [y for part in x for y in opened(part)] if isinstance(x, tuple | list) else [x]


def table(expressions):
    return pytest.mark.parametrize("expression", expressions.values(), ids=expressions)


ARRAYS = {
    "members": lambda a: (a.nested.values, a.nested.row_splits, a.r.row_ids(), a.nested.copy()),
    "row_lengths": lambda a: (a.r.row_lengths(), a.nested.row_lengths(2), a.vectors.row_lengths(2)),
    "host splits": lambda a: Ragged(a(VALUES), SPLITS.astype(np.int32)),
    "host values": lambda a: Ragged(VALUES, a(SPLITS)),
    "host inside": lambda a: Ragged(HOST.r, a([0, 2, 4]), 2),
    "from_row_lengths": lambda a: ragged.from_row_lengths(a(VALUES), a([0, 5, 3], np.uint8)),
    "from_row_splits": lambda a: ragged.from_row_splits(a(VALUES), [0, 8]),
    "from_row_ids": lambda a: ragged.from_row_ids(a(VALUES), a([1, 1, 1, 3, 3, 4, 4, 4], np.int32), 7),
    "from no row_ids": lambda a: ragged.from_row_ids(a([]), a([], int), 2),
    "constant": lambda a: ragged.constant([a([1.0, 2]), [], a([3.0])]),
    "stack": lambda a: ragged.stack(x for x in (*[[1.0]] * 5, a([1.0, 2]), *[[]] * 5)),
    "unstack": lambda a: (ragged.unstack(a.nested), list(a.r)),
    "group_by": lambda a: ragged.group_by(a(VALUES), a([2, np.nan, 0, 2, np.nan, -0.0, 7, 2])),
    "group_by rows": lambda a: ragged.group_by(VALUES[:4], a([[2, 1], [1, 2], [2, 1], [1, 1]])),
    "range": lambda a: ragged.range(a([2, 5, 9]), a([8, 5, 0]), a([3, 1, -4])),
    "with_values": lambda a: (a.r.with_values(np.arange(8)), HOST.nested.with_flat_values(a(VALUES))),
    "astype": lambda a: a.r.astype(np.int16),
    "from_dense": lambda a: (ragged.from_dense(a(np.eye(3))), ragged.from_dense(np.eye(3), a([2, 0, 3]))),
    "from_dense with padding": lambda a: ragged.from_dense(a.holes.to_dense(np.nan), padding=np.nan),
    "from_dense with vector padding": lambda a: ragged.from_dense(
        a.vectors.to_dense([7, 8]), padding=a([7, 8])
    ),
    "from_dense, nested": lambda a: ragged.from_dense(a.nested.to_dense(), ([1, 0, 3], a([3, 0, 1, 4]))),
    "from_dense, full outside": lambda a: ragged.from_dense(a.nested.to_dense(), padding=0, ragged_rank=2),
    "to_dense": lambda a: (
        a.r.to_dense(),
        ragged.to_dense(a.r, -1.5, side="left"),
        ragged.to_dense(a(VALUES)),
    ),
    "to_dense, cut": lambda a: (a.r.to_dense(shape=(3, 2)), a.r.to_dense(shape=(None, 2), side="left")),
    "to_dense, grown": lambda a: a.vectors.to_dense(9, (6, 5, 3), "left"),
    "to_dense, nested": lambda a: (a.nested.to_dense(7), a.nested.to_dense(shape=(4, 2, 2), side="left")),
    "to_dense, defaults": lambda a: (a.vectors.to_dense(a([7.0, 8])), HOST.r.to_dense(a(2.0))),
    "to_dense, integers": lambda a: (
        a.r.astype(int).to_dense(a(3, np.int8)),
        a.r.astype(int).to_dense(np.nan),
    ),
    "to_dense, no items": lambda a: (
        a.r[:, :0].to_dense(1, (None, 2)),
        a.r[:0].to_dense(),
        a.r[1:2].to_dense(),
    ),
    "elementwise": lambda a: (
        np.exp(-a.r) * 2,
        special.erf(a.r),
        a.r > 1,
        np.clip(a.r, 0, None),
        a.r.round(),
    ),
    "where": lambda a: np.where(a.r > 1, HOST.r, 0.5),
    "broadcasting": lambda a: (
        a.r + a([[1.0], [2], [3], [4]]),
        HOST.vectors * a([1.0, 2]),
        a.nested - a.nested,
    ),
    "broadcast_to": lambda a: (ragged.broadcast_to(a([[1.0], [2]]), (2, a([3, 1]))), np.full_like(a.r, 2)),
    "on the values": lambda a: (np.zeros_like(a.r), np.polyval([1, 2], a.r), np.interp(a.r, [0, 5], [1, 2])),
    "matmul": lambda a: a.vectors @ np.array([1.0, 2]),
    "rows": lambda a: (a.r[-1], a.r[1:], a.nested[2], a.nested[::-1], a.r[3, 1], a.r[None]),
    "index arrays": lambda a: (
        a.r[a([3, 0])],
        HOST.r[a([3, 0])],
        a.r[[0, 3], a([-1, 2])],
        a.r[2:][:, a([0])],
    ),
    "masks": lambda a: (a.r[a.r > 1], HOST.r[a.r > 1], a.nested[a([True, False, True])]),
    "slices of rows": lambda a: (a.r[:, 1:], a.nested[:, :, ::-2], a.vectors[..., 1]),
    "gather": lambda a: (ragged.gather(VALUES, a.r.astype(int) % 8), ragged.gather(a.r[2:], [0], axis=1)),
    "gather by rows": lambda a: ragged.gather(HOST.r, a.r.astype(int) * 0 - 1, batch_dims=1),
    "gather_with_default": lambda a: ragged.gather_with_default(a.nested, a([[0, 1], [0, 0], [2, -1]]), 5),
    "selection_mask": lambda a: ragged.selection_mask(a.nested, a([2, 1, 3])),
    "concatenate": lambda a: [np.concatenate([a.r, HOST.r, a(np.eye(4))], axis) for axis in (0, 1)],
    "all axes": lambda a: (a.nested.sum(), a.r.max(), a.r.argmin(), np.any(a.r > 8), a.r.cumsum()),
    "outer axes": lambda a: (a.nested.sum(axis=1), a.nested.mean(axis=(0, 2)), a.r.argmax(axis=0)),
    "inner axes": lambda a: (a.vectors.sum(axis=2), a.vectors.var(axis=(1, 2), keepdims=True)),
    "softmax across rows": lambda a: special.softmax(a.r, axis=0),
    "order": lambda a: (np.sort(a.holes), np.argsort(a.vectors, axis=1), np.cumsum(a.nested, axis=1)),
    "NaN skipped": lambda a: [f(a.holes, axis=1) for f in (np.nansum, np.nanmean, np.nanmax, np.nanvar)],
}


@each_library
@table(ARRAYS)
def test_results_are_the_hosts(expression, library):
    assert_same(opened(expression(Arrays(library))), opened(expression(HOST)), library=library)


@each_library
def test_plain_results_are_the_hosts(library):
    def describe(a):
        r = a.nested
        facts = r.to_list(), r.shape, r.bounding_shape(), len(r), r.size, r.dtype, r.row_lengths(0)
        return *facts, 9 in r, 8 in r, np.array_equal(r, HOST.nested), np.allclose(r, r + 1)

    assert repr(describe(Arrays(library))) == repr(describe(HOST))
    long = ragged.range(np.arange(40))
    for r in (HOST.vectors, long):
        assert repr(to_device(r, library)) == repr(r)[:-1] + ", device='cuda:0')"


ERRORS = {
    "no splits": lambda a: Ragged(a(VALUES), a([], int)),
    "first split": lambda a: Ragged(a(VALUES), a([1, 8])),
    "last split": lambda a: Ragged(a(VALUES), a([0, 9])),
    "falling splits": lambda a: Ragged(a(VALUES), a([0, 2**40, 3, 8])),
    "negative split": lambda a: Ragged(a(VALUES), a([0, -3, 8])),
    "float splits": lambda a: Ragged(a(VALUES), a([0.0, 8])),
    "splits in a matrix": lambda a: Ragged(a(VALUES), a([[0, 8]])),
    "not uniform": lambda a: Ragged(a.r, a([0, 1, 4]), 2),
    "negative length": lambda a: ragged.from_row_lengths(a(VALUES), a([9, -1])),
    "huge length": lambda a: ragged.from_row_lengths(a(VALUES), a([2**64 - 1, 9], np.uint64)),
    "lengths that wrap": lambda a: ragged.from_row_lengths(a(VALUES), a([2**62] * 4 + [8])),
    "sum of lengths": lambda a: ragged.from_row_lengths(a(VALUES), a([4, 5])),
    "unsorted ids": lambda a: ragged.from_row_ids(a([1, 2]), a([1, 0])),
    "too few rows": lambda a: ragged.from_row_ids(a([1, 2]), a([0, 3]), 2),
    "length beyond the width": lambda a: ragged.from_dense(a(np.eye(2)), a([1, 3])),
    "other values": lambda a: a.r.with_values(a([1, 2])),
    "other rows": lambda a: a.r + a.r[::-1],
    "row out of range": lambda a: a.r[a([0, 4])],
    "item out of range": lambda a: ragged.gather(a.r, a([0, 0, 0, 0]), batch_dims=1),
    "default out of range": lambda a: a.r.astype(np.int8).to_dense(a(300)),
    "absurd shape": lambda a: a.r.to_dense(shape=(2**40, 2**40)),
    "zero step": lambda a: ragged.range(a([1, 2]), 5, a([1, 0])),
    "not a ragged function": lambda a: np.median(a.r),
}


@table(ERRORS)
def test_errors_are_the_hosts(expression):
    with pytest.raises((ValueError, TypeError, IndexError)) as expected:
        expression(HOST)
    with pytest.raises(expected.type, match=f"^{re.escape(str(expected.value))}$"):
        expression(Arrays(LIBRARIES[0]))


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        (lambda a: a.r.to_sparse(), TypeError, "needs a host array"),
        (lambda a: a.r.to_arrow(), TypeError, "needs a host array"),
        (lambda a: a.r.astype(complex).max(axis=1), NotImplementedError, "no maximum along a ragged axis"),
        (lambda a: Ragged(np.array(["a"]), a([0, 1])), TypeError, "cannot hold the dtype <U1"),
        (lambda a: ragged.from_row_ids(a([1]), a([2**62])), ValueError, "too large"),
    ],
)
def test_what_a_gpu_cannot_do_raises(expression, error, message):
    with pytest.raises(error, match=message):
        expression(Arrays(LIBRARIES[0]))


@each_library
def test_values_are_shared_and_splits_are_not(library):
    values, splits = to_device((VALUES, SPLITS), library)
    r = Ragged(values, splits)
    assert r.values is values
    splits[1] = r.row_splits[2] = 2**40
    values[0] = 10
    assert_same(r.sum(axis=1), np.array([13.0, 0, 1, 12]), library=library)


@each_library_but_numba
def test_pickles(library):
    r = Ragged(Arrays(library).nested, [0, 3], 3)
    for twin in (pickle.loads(pickle.dumps(r)), copy.deepcopy(r)):
        assert twin.shape == r.shape
        assert_same(opened(twin), opened(Ragged(HOST.nested, [0, 3], 3)), library=library)


def loss(r):
    padded = r.to_dense(side="left", shape=(3, 2))
    return np.sum(padded**3) + np.sum(special.logsumexp(r[2:], axis=1)) + np.sum(np.std(r[::3], axis=1))


@each_library
@table(
    {
        "by a Ragged": lambda a: nbops.value_and_grad(loss)(a.r),
        "by its values": lambda a: nbops.grad(lambda x: loss(Ragged(x, SPLITS)))(a(VALUES)),
        "beside a host one": lambda a: nbops.grad(lambda w: loss(HOST.r * w))(a([[1.0], [2], [3], [4]])),
        "of a Ragged": lambda a: nbops.vjp(np.sin, a.nested)[1](a.nested),
        "with a host cotangent": lambda a: nbops.vjp(np.sin, a.r)[1](HOST.r),
        "aux": lambda a: nbops.grad(lambda r: (r.sum(), (r * 2, r > 0)), has_aux=True)(a.r),
        "hvp": lambda a: nbops.hvp(loss, a.r, a.r),
        "jacobian": lambda a: nbops.jacobian(lambda r: r[:1] ** 2)(a.r),
        "default": lambda a: nbops.grad(lambda x: np.sum(a.nested.to_dense(x) ** 2))(a(2.0)),
    }
)
def test_gradients_are_the_hosts(expression, library):
    assert_same(opened(expression(Arrays(library))), opened(expression(HOST)), 64, library)


def test_a_host_argument_gets_its_gradient_on_the_host():
    splits = to_device(SPLITS)
    gradient = nbops.grad(lambda x: Ragged(x, splits).max(axis=1)[3])(VALUES)
    np.testing.assert_array_equal(gradient, VALUES == 9)


@each_library
def test_a_traced_ragged_shows_the_users_splits(library):
    def function(r):
        assert {library_of(x) for x in (r.row_splits, r.row_lengths(), r.argmax(axis=1))} == {library}
        assert library_of(Ragged(r.flat_values, SPLITS).row_lengths()) == library
        return r.sum()

    nbops.grad(function)(Arrays(library).r)


@pytest.mark.skipif(not HARDWARE, reason="needs torch on a GPU")
def test_tensors():
    import torch

    values = to_device(VALUES, "torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        late = (torch.ones(4096, 4096, device="cuda").matrix_power(2)[0, 0] / 4096) * values
        np.testing.assert_array_equal(*to_host(Ragged(late, SPLITS).sum(axis=1), "torch"), [6, 0, 1, 12])
    r = Ragged(values, SPLITS)
    values.resize_(3)
    with pytest.raises(ValueError, match="has length 3, but the rows hold 8"):
        r.sum(axis=1)
    with pytest.raises(TypeError, match="gradient would be lost"):
        Ragged(values.requires_grad_(), [0, 3])


@each_library_but_numba
def test_the_librarys_array_may_stand_on_the_left(library):
    a = Arrays(library)
    assert_same(a([1.0, 2]) * a.vectors, [1.0, 2] * HOST.vectors, library=library)
