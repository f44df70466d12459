from asv_bench.peers import Peer

NUMPY_LIKE = ("numpy", "jax.numpy")


def by_name(name, *modules):
    return [Peer(module, lambda m, *args: getattr(m, name)(*args)) for module in modules]


def along_axis(name, *modules):
    return [Peer(module, lambda m, x, axis: getattr(m, name)(x, axis=axis)) for module in modules]


PEERS = {
    "repeat": [
        *by_name("repeat", "numpy", "tensorflow"),
        *by_name("repeat_interleave", "torch"),
        Peer(
            "jax.numpy",
            lambda jnp, x, counts, total: jnp.repeat(x, counts, total_repeat_length=total),
            prepare=lambda jnp, x, counts: (x, counts, int(counts.sum())),
        ),
    ],
    "repeat along an axis": [
        *by_name("repeat", *NUMPY_LIKE, "tensorflow"),
        *by_name("repeat_interleave", "torch"),
    ],
    "tile": by_name("tile", *NUMPY_LIKE, "tensorflow", "torch"),
    **{name: along_axis(name, *NUMPY_LIKE, "numbagg", "torch") for name in ("nansum", "nanmean")},
    **{name: along_axis(name, *NUMPY_LIKE, "numbagg") for name in ("nanmin", "nanmax")},
    **{
        name: [
            *along_axis(name, *NUMPY_LIKE),
            Peer("numbagg", lambda m, x, axis, name=name: getattr(m, name)(x, axis=axis, ddof=0)),
        ]
        for name in ("nanvar", "nanstd")
    },
    "nanprod": along_axis("nanprod", *NUMPY_LIKE),
    "average": [
        *by_name("average", *NUMPY_LIKE),
        *by_name("mean", "torch"),
        *by_name("reduce_mean", "tensorflow"),
    ],
    "average with weights": [
        Peer(module, lambda m, *args: m.average(*args, returned=True)) for module in NUMPY_LIKE
    ],
}
