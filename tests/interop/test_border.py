"""What the bridges share: signatures, plans, dry runs, and the choice of a bridge."""

import copy
import inspect
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbops.numpy
from nbops import distributions, indexing, linalg, operators, ragged, special
from nbops._core import Call, GradientLostError, Portable, Spec
from nbops._core.bridge import PORTABLE, all_native, signature_of
from nbops._core.deferred import member_of
from nbops.interop import _program
from nbops.interop._dry_run import outline
from nbops.interop._plan import _declaration, plan_of
from tests.interop.bridged import CASES, Bridged, each

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
CONVERTERS = pytest.mark.parametrize("convert", [torch.tensor, jax.numpy.array], ids=["torch", "jax"])
WITHOUT_BATCH_AXES = ("segment_", "scatter_nd", "tile", "exponential_power_kernel", "with weights")


def test_every_array_parameter_has_a_role():
    for function in PORTABLE.values():
        if function.__module__.startswith(("nbops.ragged", "tests")) or function.__name__.startswith("_"):
            continue
        if isinstance(function, type) and issubclass(function, Portable) and function.__subclasses__():
            continue
        parameters = inspect.signature(function).parameters.values()
        arrays = {p.name for p in parameters if "ArrayLike" in str(p.annotation)} - {"reps"}
        declared = signature_of(_declaration(function, None), {})
        assert all(declared.cores_of(p) for p in parameters if p.name in arrays), function


@each([case for case in CASES if not any(map(case.name.count, WITHOUT_BATCH_AXES))])
def test_vmap_is_one_call_where_there_are_batch_axes(case, monkeypatch):
    if case.name != "repeat":  # which flattens
        monkeypatch.delattr(_program, "looped")
    f = Bridged(case, torch.tensor)
    axes, point, expected = next(f.mappings())
    f.assert_equal(torch.func.vmap(f, axes)(*point), expected)


def test_a_plan_holds_no_array_and_pickles():
    normal = distributions.Normal(np.zeros(3, np.float32), 2.0)
    plan, arrays = plan_of(Call(member_of, (normal, "cdf", [0.5]), {}))
    assert [x.shape for x in arrays] == [(3,), (1,)]
    assert pickle.loads(pickle.dumps(plan)) == plan
    np.testing.assert_array_equal(plan(*arrays), normal.cdf([0.5]), strict=True)


def test_a_known_form_of_call_reads_its_arrays_anew():
    def through_plan(function, *args, **kwargs):
        plan, arrays = plan_of(Call(function, args, kwargs))
        assert_array_equal(plan(*arrays), function(*args, **kwargs), strict=True)

    x, y = np.array([[0.5, 0.25], [2.0, 3.0]]), np.array([0.25, 0.75])
    for i, (a, b) in enumerate([(x, x), (x, x + 1), (x + 2, x)]):
        through_plan(special.betainc, x=y, b=a, a=b)
        through_plan(special.betainc, np.float32(i + 1), a, y)
        through_plan(special.betainc, [1.0, np.float64(i + 1)], a, y)
        through_plan(special.softmax, a, np.int64(i % 2))
        through_plan(nbops.numpy.repeat, y, np.array([i, 2]))


def test_plans_tell_apart_numbers_that_compare_equal():
    plans = {plan_of(Call(special.xlogy, (x, np.ones(1)), {}))[0] for x in (0, 0.0, -0.0, False)}
    assert len(plans) == 4


@pytest.mark.parametrize(
    ("function", "args", "shapes", "expected"),
    [
        (special.betainc, (1.0, [], []), [(10**9, 1), (10**9,)], (10**9, 10**9)),
        (linalg.solve, ([], []), [(10**12, 4, 4), (4,)], (10**12, 4)),
        (special.logsumexp, ([], 0), [(10**9, 10**6)], (10**6,)),
        (nbops.indexing.scatter_nd, ([], [], (10**6, 10**6)), [(5, 1), (5, 10**6)], (10**6, 10**6)),
    ],
)
def test_a_dry_run_allocates_nothing(function, args, shapes, expected):
    plan, _ = plan_of(Call(function, args, {}))
    dtypes = [np.int64 if function is indexing.scatter_nd else np.float32, np.float32]
    specs = [Spec(shape, np.dtype(dtype)) for shape, dtype in zip(shapes, dtypes)]
    assert outline(plan, specs).specs == (Spec(expected, np.dtype(np.float32)),)


@CONVERTERS
@pytest.mark.parametrize(
    "call",
    [
        lambda ones: special.betainc(ones(2), ones(3), 0.5),
        lambda ones: special.softmax(ones(2), axis=1),
        lambda ones: special.betaln(ones(2) * 1j, 1),
        lambda ones: special.erf(ones(2), bad=1),
        lambda ones: linalg.det(ones(3)),
        lambda ones: linalg.solve(ones(4, 3, 3), ones(2)),
        lambda ones: linalg.inv(ones(2, 3, 3)),
        lambda ones: indexing.top_k(ones(2, 3), 4),
        lambda ones: indexing.invert_permutation((ones(2) > 0) * 1),
        lambda ones: operators.Toeplitz(ones(2), ones(3)),
        lambda ones: operators.Circulant(ones(2), ndim=4),
        lambda ones: operators.Diagonal(ones(2, 3)).broadcast_to(5),
        lambda ones: operators.Permutation((ones(1) < 0) * 1) @ ones(2),
        lambda ones: operators.Diagonal(ones(2)) + operators.Diagonal(ones(3)),
        lambda ones: distributions.Binomial(ones(2), ones(3)),
        lambda ones: distributions.Bernoulli(ones(2), ones(2)),
        lambda ones: distributions.Beta(ones(2), 1, validate_args=True).cdf(ones(3)),
        lambda ones: distributions.Beta(-ones(2), 1, validate_args=True).mean(),
        lambda ones: distributions.Normal(ones(2)).sample(3),
    ],
)
def test_errors_are_those_of_numpy_arrays(call, convert):
    with pytest.raises((ValueError, TypeError, IndexError)) as native:
        call(lambda *shape: np.ones(shape, np.float32))
    with pytest.raises(native.type) as bridged:
        call(lambda *shape: convert(np.ones(shape, np.float32)))
    assert str(bridged.value) in str(native.value)


@CONVERTERS
@pytest.mark.parametrize(
    "call",
    [
        lambda x: special.betainc([1.0, 2.0, 3.0], np.float32(2), x),
        lambda x: special.logsumexp([x, x], axis=0, return_sign=True),
        lambda x: linalg.solve(np.eye(3)[::-1].astype(">f4"), x),
        lambda x: linalg.lu_solve(list(linalg.lu_factor(np.eye(3))), x),
        lambda x: indexing.top_k(x, (x > 0).sum() - 1),
        lambda x: indexing.segment_sum(x, [0, 4, 4]),
        lambda x: indexing.sequence_mask(x * 8, dtype=np.int8),
        lambda x: nbops.numpy.repeat(x, (x > 0.3) * 2),
        lambda x: nbops.numpy.nanmax(x, where=x < 0.4, initial=-np.inf),
        lambda x: operators.Toeplitz([3.0, 1, 0], [3.0, 2, 1]).solve(x),
        lambda x: operators.Circulant.from_spectrum([1.0, 2, 2], dtype=float) @ x,
        lambda x: x @ operators.Circulant(x).T,
        lambda x: np.ones((2, 3)) @ operators.Toeplitz(x, 2 * x).H,
        lambda x: operators.Circulant.from_spectrum(x).broadcast_to((2,)).to_dense(),
        lambda x: operators.Circulant(x.reshape(3, 1), ndim=2).trace(),
        lambda x: operators.Permutation(x.argsort()).broadcast_to(2).solvevec(x),
        lambda x: operators.Tridiagonal.from_dense(x * x[:, None]).matmul(x, adjoint_arg=True),
        lambda x: (x[0] * operators.Toeplitz([3.0, 1, 0]) / x).add_diagonal(x[1]).solve(x),
        lambda x: (-x * operators.Permutation([2, 0, 1])).slogdet(),
        lambda x: (operators.Circulant(x) - 2 * operators.Permutation([2, 0, 1])).add_diagonal(x).T @ x,
        lambda x: operators.LowRankUpdate(np.eye(3), x[:, None]).add_diagonal([1, 2, 3]).to_dense(),
        lambda x: operators.Sum(np.eye(3), operators.Diagonal(x)).add_diagonal(1).trace(),
        lambda x: operators.Kronecker(np.eye(1), operators.Toeplitz([3, 1, 0]), 2).solve(x),
        lambda x: (operators.Toeplitz([3, 1, 0]) + operators.Permutation([2, 0, 1])) @ x,
        lambda x: distributions.Normal(x).cdf([x, x]),
        lambda x: distributions.Binomial((x > 0)[:, None] * 4, x).logits,
        lambda x: distributions.NegativeBinomial(2, mean=x).probs,
        lambda x: distributions.Categorical(logits=x).probs,
        lambda x: distributions.Categorical(x, validate_args=True).sample(nbops.random.key(1), (4, 2)),
        lambda x: distributions.Beta(x, x[:, None]).sample(nbops.random.key(1), 2),
        lambda x: pickle.loads(pickle.dumps(distributions.StudentT(x, scale=2))).entropy(),
    ],
)
@pytest.mark.usefixtures("x64")
def test_other_forms_of_call(call, convert):
    x = np.array([0.125, 0.5, 0.375])
    got, expected = call(convert(x)), call(x)
    assert isinstance(got, tuple) == isinstance(expected, tuple)
    for ours, theirs in zip(got, expected) if isinstance(got, tuple) else [(got, expected)]:
        assert type(ours) is type(convert(x))
        np.testing.assert_array_equal(np.asarray(ours), theirs, strict=True)


@CONVERTERS
def test_holders_describe_themselves(convert):
    x = convert(np.ones((2, 3), np.float32))
    normal, diagonal = distributions.Normal(x), operators.Diagonal(x)
    assert (normal.loc is x, normal.scale, normal.batch_shape) == (True, 1, (2, 3))
    assert (diagonal.T.shape, diagonal.dtype) == ((2, 3, 3), x.dtype)
    assert repr(diagonal) == "<Diagonal of batch shape (2,)>"
    made = x[0, 0] * diagonal, diagonal.add_diagonal(x), diagonal - operators.Toeplitz(x)
    assert [type(y) for y in made] == [operators.Diagonal, operators.Diagonal, operators.Sum]
    assert diagonal.slogdet()._fields == ("sign", "logabsdet")
    with pytest.raises(TypeError, match=r"to_scipy gives a .* needs NumPy arrays"):
        operators.Diagonal(x[0]).to_scipy()


@CONVERTERS
@pytest.mark.parametrize(
    "make",
    [
        lambda x: operators.Toeplitz(x, row=2 * x).T.H,
        lambda x: operators.Circulant.from_spectrum(x, dtype=np.float32).broadcast_to(batch_shape=2),
        lambda x: (x * operators.Kronecker(operators.Diagonal(x), np.eye(2))).add_diagonal(1),
        lambda x: operators.Toeplitz(x) + operators.Diagonal(x),
        lambda x: distributions.StudentT(x, scale=x),
    ],
)
def test_a_pickle_names_only_what_is_public(make, convert):
    instance = make(convert(np.array([3, 4], np.float32)))
    pickled = pickle.dumps(instance, protocol=2)
    assert set(re.findall(rb"nbops[\w.]*", pickled)) <= {b"nbops.operators", b"nbops.distributions"}
    read = "variance" if hasattr(instance, "variance") else "to_dense"
    assert (getattr(pickle.loads(pickled), read)() == getattr(instance, read)()).all()


@pytest.mark.parametrize("convert", [torch.tensor, np.array])
def test_a_deep_copy_refers_to_the_copied_arrays(convert):
    loc = convert([1.0, 2.0])
    copied, normal = copy.deepcopy((loc, distributions.Normal(loc=loc)))
    copied += 1
    assert normal.mean().tolist() == [2, 3]


@CONVERTERS
def test_a_generator_moves_on(convert):
    normal, rng = distributions.Normal(convert(np.zeros(3))), np.random.default_rng(0)
    first, second = normal.sample(rng), normal.sample(rng)
    assert (first != second).all()
    assert (first == normal.sample(np.random.default_rng(0))).all()


def test_subclasses_of_one_name_stay_apart():
    def shifted(shift):
        class Shifted(distributions.Normal):
            def __init__(self, loc):
                super().__init__(loc + shift)

        return Shifted

    class Fixed(distributions.Normal):
        def __init__(self):
            super().__init__(torch.ones(2))

    x = torch.zeros(2)
    made = [shifted(1)(x), shifted(2)(x), Fixed()]
    assert [d.mean().tolist() for d in made] == [d.loc.tolist() for d in made] == [[1, 1], [2, 2], [1, 1]]


def test_libraries_do_not_mix():
    with pytest.raises(TypeError, match="cannot mix jax and torch"):
        distributions.Normal(torch.ones(2)).cdf(jax.numpy.ones(2))


@CONVERTERS
def test_beside_our_own_arrays_they_are_plain_data(convert):
    x = np.array([0.25, 0.5], np.float32)

    def gradient(data):
        return nbops.grad(lambda a: (special.xlogy(a, data) + distributions.Normal(data).cdf(a)).sum())(x)

    np.testing.assert_array_equal(gradient(convert(x)), gradient(x), strict=True)
    rows = ragged.from_row_lengths(convert(x), convert([2, 0]))
    assert special.xlogy(rows, convert(1.0)).to_list() == [[0, 0], []]


def test_a_gradient_is_not_lost_beside_our_own_arrays():
    variable = torch.ones(2, requires_grad=True)
    with pytest.raises(GradientLostError, match="torch array"):
        ragged.from_row_lengths(variable, [2])
    with pytest.raises(GradientLostError, match="torch array"):
        nbops.grad(lambda a: special.xlogy(a, variable).sum())(np.ones(2))
    with pytest.raises(GradientLostError, match="jax array"):
        jax.grad(lambda x: ragged.from_row_lengths(x, [2]).flat_values.sum())(jax.numpy.ones(2))


def test_native_calls_take_the_quick_way():
    def check(traced):
        plain = (
            [[1, 2]] * 20,
            (np.ones(2), True),
            ragged.constant([[1]]),
            distributions.Normal(),
            np.float32,
        )
        assert all_native((traced, *plain), {"axis": None})
        return traced

    nbops.grad(check)(1.0)


@CONVERTERS
def test_our_own_vmap_points_to_the_librarys(convert):
    with pytest.raises(TypeError, match=r"torch\.vmap and jax\.vmap"):
        nbops.vmap(special.expit)(convert([1.0, 2.0]))


def _torch_gradient(loss, a):
    a = torch.tensor(a, requires_grad=True)
    return torch.autograd.grad(loss(a), a)[0]


@pytest.mark.parametrize(
    "gradient",
    [_torch_gradient, lambda f, a: torch.func.grad(f)(torch.tensor(a)), lambda f, a: jax.grad(f)(a)],
    ids=["torch", "torch.func", "jax"],
)
def test_a_zero_from_another_library_hides_no_repeated_value(gradient):
    def less_identity(a):
        w, v = linalg.eigh(a)
        return ((v * (w - 1)[..., None, :]) @ v.mT)[:2, 1, 0].sum()

    def by_svd(a):
        u, s, vh = linalg.svd(a)
        return ((u * (s - 1)[..., None, :]) @ vh)[:2, 1, 0].sum()

    a = np.array([np.eye(2), np.diag([1.0, 3]), np.full((2, 2), np.nan)])
    assert_array_equal(gradient(less_identity, a[:2])[:, 1, 0], [np.nan, 1])
    assert np.isnan(np.asarray(gradient(by_svd, a[:2]))[0, 1, 0])
    assert np.isnan(np.asarray(gradient(lambda a: (lambda q, r: q @ r)(*linalg.qr(a))[1, 0], 0 * a[0]))).all()
    # The values alone have their gradient, and a member that is not finite may be left out.
    assert_array_equal(gradient(lambda a: (linalg.eigh(a)[0][:2] ** 2).sum(), a), [*2 * a[:2], 0 * a[0]])
