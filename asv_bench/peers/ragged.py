"""Each peer gets the rows in its own form, with whatever indices it needs, before the clock starts."""

import numpy as np

from asv_bench.peers import Peer


def as_tensorflow(tf, *args):
    def converted(x):
        ragged = hasattr(x, "row_splits")
        return tf.RaggedTensor.from_row_splits(x.values, x.row_splits) if ragged else x

    return [converted(x) for x in args if x is not None]


def as_awkward(ak, r, _):
    return [ak.unflatten(r.values, r.row_lengths())]


def with_lengths(module, r, _):
    return r.values, r.row_lengths(), r.bounding_shape()[1]


def with_splits(module, r, _):
    return r.values, r.row_splits.copy(), r.bounding_shape()[1]


def with_ids(module, r, _, *rest):
    return r.values, r.row_ids(), len(r), *rest


def flat_values(result):
    return result.flat_values


def to_dense_by_mask(np, values, lengths, width):
    out = np.zeros((len(lengths), width, *values.shape[1:]), dtype=values.dtype)
    out[np.arange(width) < lengths[:, None]] = values
    return out


def numpy_reduction(ufunc, identity):
    def reduce(np, values, splits, _):
        filled = splits[1:] > splits[:-1]
        out = np.full((len(filled), *values.shape[1:]), identity)
        out[filled] = ufunc.reduceat(values, splits[:-1][filled])
        return out

    return Peer("numpy", reduce, with_splits)


def reductions(name, ufunc, identity):
    def by_torch(torch, values, splits, _):
        return torch.segment_reduce(values, name, offsets=splits, unsafe=True, initial=identity)

    def by_jax(jax, values, ids, count):
        return getattr(jax.ops, f"segment_{name}")(values, ids, count, indices_are_sorted=True)

    return [
        numpy_reduction(ufunc, identity),
        Peer("awkward", lambda ak, rows: getattr(ak, name)(rows, axis=1, mask_identity=False), as_awkward),
        Peer("tensorflow", lambda tf, r: getattr(tf, f"reduce_{name}")(r, axis=1), as_tensorflow),
        Peer("torch", by_torch, with_splits),
        Peer("jax", by_jax, with_ids),
    ]


def jax_softmax(jax, values, ids, count):
    peaks = jax.ops.segment_max(jax.lax.stop_gradient(values), ids, count, indices_are_sorted=True)
    exponentials = jax.numpy.exp(values - peaks[ids])
    return exponentials / jax.ops.segment_sum(exponentials, ids, count, indices_are_sorted=True)[ids]


def torch_softmax(torch, values, ids, count):
    peaks = values.new_full((count,), -np.inf).scatter_reduce(0, ids, values.detach(), "amax")
    exponentials = torch.exp(values - peaks.index_select(0, ids))
    return exponentials / values.new_zeros(count).index_add(0, ids, exponentials).index_select(0, ids)


def jax_softmax_and_gradient(jax, values, ids, count, weights):
    out, pullback = jax.vjp(lambda x: jax_softmax(jax, x, ids, count), values)
    return out, *pullback(weights)


def torch_softmax_and_gradient(torch, values, ids, count, weights):
    x = values.detach().requires_grad_()
    out = torch_softmax(torch, x, ids, count)
    return out, *torch.autograd.grad(out, x, weights)


def tensorflow_softmax_and_gradient(tf, r, weights):
    with tf.GradientTape() as tape:
        tape.watch(r.flat_values)
        out = tf.nn.softmax(r).flat_values
    return out, tf.convert_to_tensor(tape.gradient(out, r.flat_values, weights))


def flat_with_indices(module, r, _, indices, __, default):
    return r.values, r.row_splits[:-1].copy(), r.row_lengths(), indices.values, indices.row_ids(), default


def gather_by_positions(np, values, starts, lengths, indices, ids, default):
    inside = (indices >= 0) & (indices < lengths[ids])
    return np.where(inside, values[np.where(inside, starts[ids] + indices, 0)], default)


def tensorflow_gather_with_default(tf, r, indices, default):
    from tensorflow.python.ops.ragged.ragged_batch_gather_with_default_op import batch_gather_with_default

    return batch_gather_with_default(r, indices, default)


PEERS = {
    "ragged sum": reductions("sum", np.add, 0.0),
    "ragged sum of vectors": reductions("sum", np.add, 0.0),
    "ragged max": reductions("max", np.maximum, -np.inf),
    "ragged sort": [Peer("awkward", lambda ak, rows: ak.flatten(ak.sort(rows, axis=1)), as_awkward)],
    "ragged softmax": [
        Peer("tensorflow", lambda tf, r: tf.nn.softmax(r), as_tensorflow, flat_values),
        Peer("awkward", lambda ak, rows: ak.flatten(ak.softmax(rows, axis=1)), as_awkward),
        Peer("torch", torch_softmax, with_ids),
        Peer("jax", jax_softmax, with_ids),
    ],
    "ragged softmax with its gradient": [
        Peer("tensorflow", tensorflow_softmax_and_gradient, as_tensorflow),
        Peer("torch", torch_softmax_and_gradient, with_ids),
        Peer("jax", jax_softmax_and_gradient, with_ids),
    ],
    "ragged to_dense": [
        Peer("numpy", to_dense_by_mask, with_lengths),
        Peer("tensorflow", lambda tf, r: r.to_tensor(), as_tensorflow),
        Peer("torch", to_dense_by_mask, with_lengths),
    ],
    "ragged from_dense": [
        Peer("numpy", lambda np, x, lengths: x[np.arange(x.shape[1]) < lengths[:, None]]),
        Peer(
            "tensorflow", lambda tf, x, lengths: tf.RaggedTensor.from_tensor(x, lengths), finish=flat_values
        ),
        Peer("torch", lambda torch, x, lengths: x[torch.arange(x.shape[1]) < lengths[:, None]]),
    ],
    "ragged gather_with_default": [
        Peer("numpy", gather_by_positions, flat_with_indices),
        Peer("jax.numpy", gather_by_positions, flat_with_indices),
        Peer("torch", gather_by_positions, flat_with_indices),
        Peer("tensorflow", tensorflow_gather_with_default, as_tensorflow, flat_values),
    ],
}
