import numpy as np

from asv_bench.peers import Peer


def ufunc_at(name, identity):
    def reduce(numpy, data, ids, segments):
        out = numpy.full((segments, *data.shape[1:]), identity)
        getattr(numpy, name).at(out, ids, data)
        return out

    return Peer("numpy", reduce)


def tensorflow_segments(name):
    return Peer("tensorflow", lambda tf, *args: getattr(tf.math, f"unsorted_segment_{name}")(*args))


def jax_segments(name):
    return Peer("jax.ops", lambda ops, *args: getattr(ops, f"segment_{name}")(*args))


def torch_segments(name):
    def reduce(torch, data, ids, segments):
        ids = ids.reshape(-1, *[1] * (data.ndim - 1)).expand(data.shape)
        return data.new_zeros((segments, *data.shape[1:])).scatter_reduce_(
            0, ids, data, name, include_self=False
        )

    return Peer("torch", reduce)


def numbagg_groups(name):
    def reduce(numbagg, data, ids, segments):
        return getattr(numbagg, f"group_nan{name}")(data.T, ids, axis=-1, num_labels=segments).T

    return Peer("numbagg", reduce)


def numpy_scatter(numpy, indices, updates, shape):
    flat = numpy.ravel_multi_index(tuple(indices.T), shape)
    return numpy.bincount(flat, updates, numpy.prod(shape)).reshape(shape)


def numpy_top_k(numpy, x, k):
    best = numpy.argpartition(x, -k)[:, -k:]
    indices = numpy.take_along_axis(best, numpy.argsort(-numpy.take_along_axis(x, best, -1)), -1)
    return numpy.take_along_axis(x, indices, -1), indices


def numpy_inverse(numpy, perm):
    out = numpy.empty_like(perm)
    out[perm] = numpy.arange(len(perm))
    return out


def compare_with_range(module, lengths, maxlen):
    return module.arange(maxlen) < lengths[:, None]


PEERS = {
    "sequence_mask": [
        *(Peer(module, compare_with_range) for module in ("numpy", "torch", "jax.numpy")),
        Peer("tensorflow", lambda tf, *args: tf.sequence_mask(*args)),
    ],
    "segment_sum": [
        ufunc_at("add", 0.0),
        tensorflow_segments("sum"),
        jax_segments("sum"),
        torch_segments("sum"),
        numbagg_groups("sum"),
    ],
    "segment_mean": [tensorflow_segments("mean"), torch_segments("mean"), numbagg_groups("mean")],
    **{
        f"segment_{name}": [
            ufunc_at(f"{name}imum", identity),
            tensorflow_segments(name),
            jax_segments(name),
            torch_segments(f"a{name}"),
            numbagg_groups(name),
        ]
        for name, identity in (("min", np.inf), ("max", -np.inf))
    },
    "segment_logsumexp": [ufunc_at("logaddexp", -np.inf)],
    "gather_nd": [
        *(Peer(module, lambda m, x, at: x[at[:, 0], at[:, 1]]) for module in ("numpy", "torch", "jax.numpy")),
        Peer("tensorflow", lambda tf, *args: tf.gather_nd(*args)),
    ],
    "scatter_nd": [
        Peer("numpy", numpy_scatter),
        Peer("tensorflow", lambda tf, *args: tf.scatter_nd(*args)),
        Peer(
            "torch",
            lambda torch, at, x, shape: x.new_zeros(shape).index_put_(tuple(at.T), x, accumulate=True),
        ),
        Peer("jax.numpy", lambda jnp, at, x, shape: jnp.zeros(shape).at[tuple(at.T)].add(x)),
    ],
    "top_k": [
        Peer("numpy", numpy_top_k),
        Peer("torch", lambda torch, x, k: tuple(torch.topk(x, k))),
        Peer("tensorflow", lambda tf, x, k: tuple(tf.math.top_k(x, k))),
        Peer("jax.lax", lambda lax, x, k: lax.top_k(x, k)),
    ],
    "invert_permutation": [
        Peer("numpy", numpy_inverse),
        Peer("tensorflow", lambda tf, perm: tf.math.invert_permutation(perm)),
    ],
    "cast_exact": [Peer("numpy", lambda numpy, x: x.astype(numpy.int16, casting="same_value"))],
}
