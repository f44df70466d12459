import cupy
import torch
from cupyx.scipy import special

import nbops
from asv_bench.gpu import Row
from nbops.distributions import Bernoulli, Categorical, NegativeBinomial, Normal, StudentT


def table(rows, classes, values=None, dtype=cupy.float64):
    def make(rng):
        entries = rng.random((rows, classes), dtype)
        entries *= 2 / classes
        return rng.integers(0, classes, values or rows), entries

    return make


def cdf(rows, classes, target=""):
    return Row(
        f"Categorical(probs).cdf, {rows:.0e}×{classes}",
        table(rows, classes),
        lambda k, probs: Categorical(probs).cdf(k),
        lambda k, probs: (probs * (cupy.arange(classes) <= k[:, None])).sum(1),
        lambda k, probs: (probs * (torch.arange(classes, device="cuda") <= k[:, None])).sum(1),
        # Only the k + 1 probabilities that a sum needs count, beside the value and the result.
        lambda k, probs: probs.itemsize * int((k + 1).sum()) + 16 * k.size,
        target,
    )


def log_prob(k, logits):
    return Categorical(logits=logits).log_prob(k)


def torch_log_prob(k, logits):
    return -torch.nn.functional.cross_entropy(logits, k, reduction="none")


def torch_gradient(k, logits):
    logits = logits.detach().requires_grad_()
    return torch.autograd.grad(torch_log_prob(k, logits).sum(), logits)[0]


def from_logits(rows, classes, dtype):
    return Row(
        f"Categorical(logits).log_prob, {rows:.0e}×{classes}, {dtype.__name__}",
        table(rows, classes, dtype=dtype),
        log_prob,
        torch=torch_log_prob,
        moved=lambda k, logits: logits.nbytes + k.size * (8 + logits.itemsize),
        tolerance=1e-5,
    )


def torch_twin(name):
    return lambda x, *given, **named: getattr(torch.distributions, name)(
        *given, **named, validate_args=False
    ).log_prob(x)


ROWS = [
    cdf(20_000_000, 64, "70% of a copy"),
    cdf(2_000_000, 64),
    cdf(200_000_000, 2),
    cdf(10_000, 100_000),
    Row(
        "Categorical(probs).cdf, 1e8 values on one row of 100000",
        table(1, 100_000, 10**8),
        lambda k, probs: Categorical(probs[0]).cdf(k),
        lambda k, probs: probs[0].cumsum()[k],
        lambda k, probs: probs[0].cumsum(0)[k],
        lambda k, probs: 16 * k.size,
    ),
    from_logits(10_000_000, 64, cupy.float64),
    from_logits(10_000, 100_000, cupy.float32),
    Row(
        "its gradient, 5e6×64",
        table(5_000_000, 64),
        nbops.grad(lambda k, logits: log_prob(k, logits).sum(), 1),
        torch=torch_gradient,
    ),
    Row(
        "Bernoulli(logits).log_prob, 1e8",
        lambda rng: (cupy.rint(rng.random(10**8)), rng.standard_normal(10**8)),
        lambda k, logits: Bernoulli(logits=logits).log_prob(k),
        torch=lambda k, logits: torch_twin("Bernoulli")(k, logits=logits),
        moved=lambda k, logits: 3 * k.nbytes,
    ),
    Row(
        "NegativeBinomial.log_prob, 3e7",
        lambda rng: (cupy.rint(20 * rng.random(3 * 10**7)), *(0.1 + 0.8 * rng.random((2, 3 * 10**7)))),
        lambda k, n, p: NegativeBinomial(n, p).log_prob(k),
        torch=lambda k, n, p: torch_twin("NegativeBinomial")(k, n, 1 - p),
    ),
    Row(
        "Normal.log_prob, 3e7",
        lambda rng: list(0.5 + rng.random((3, 3 * 10**7))),
        lambda x, loc, scale: Normal(loc, scale).log_prob(x),
        torch=torch_twin("Normal"),
    ),
    Row(
        "StudentT.cdf, 1e7",
        lambda rng: (-abs(rng.standard_normal(10**7)), 1 + 30 * rng.random(10**7)),
        lambda x, df: StudentT(df).cdf(x),
        lambda x, df: special.betainc(df / 2, 0.5, df / (df + x * x)) / 2,
    ),
]
