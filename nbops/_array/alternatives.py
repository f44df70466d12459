"""What to write in place of a function that has no adjoint, by its name."""

_BY_NAMES = {
    "apply_along_axis apply_over_axes": "nbops.vmap",
    "choose piecewise": "np.select",
    "compress extract trim_zeros": "indexing, as in x[mask]",
    "copyto place put put_along_axis putmask": "item assignment or np.where",
    "diagflat": "np.diag(np.ravel(x))",
    "ediff1d": "np.diff(np.ravel(x))",
    "histogram histogram2d histogramdd": "np.bincount(np.digitize(x, edges), weights)",
    "nancumsum": "np.cumsum(np.where(np.isnan(x), 0, x))",
    "nancumprod": "np.cumprod(np.where(np.isnan(x), 1, x))",
    "nanmedian nanpercentile nanquantile": "np.quantile(x[~np.isnan(x)], q)",
    "polyfit": "np.linalg.lstsq(x[:, None] ** powers, y)",
    "polymul": "np.convolve",
    "resize": "np.take(x, positions, mode='wrap')",
    "sort_complex": "np.sort",
    "unique unique_all unique_counts unique_inverse unique_values": (
        "x[np.unique(nbops.stop_gradient(x), return_index=True)[1]]"
    ),
    "unwrap": "x + (np.unwrap(plain) - plain), with plain = nbops.stop_gradient(x)",
    "vander": "x[:, None] ** powers",
    "vector_norm": "np.linalg.norm",
    "multi_dot": "the operator @",
    "tensorinv tensorsolve": "np.linalg.inv or np.linalg.solve of the reshaped array",
    "hfft": "np.fft.irfft(np.conj(x), n, norm='forward')",
    "ihfft": "np.conj(np.fft.rfft(x, norm='forward'))",
    "fmax.reduce fmin.reduce": "np.nanmax or np.nanmin",
    "hypot.reduce": "np.linalg.norm",
    "logaddexp2.reduce logaddexp2.accumulate": "that of np.logaddexp, on x * np.log(2)",
    "maximum.reduceat minimum.reduceat multiply.reduceat logaddexp.reduceat": (
        "a segment reduction of nbops.indexing"
    ),
    "maximum.at minimum.at multiply.at": "a segment reduction of nbops.indexing",
    "maximum.accumulate minimum.accumulate": "nbops.scan",
    "subtract.at": "np.add.at(a, indices, -b)",
}
ALTERNATIVES = {name: advice for names, advice in _BY_NAMES.items() for name in names.split()}
