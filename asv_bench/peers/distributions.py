import numpy as np

from asv_bench.peers import Peer


def masked_sum(xp, k, probs):
    return (probs * (xp.arange(probs.shape[-1]) < k[:, None])).sum(-1)


def tensorflow_cdf(tf, k, probs):
    return tf.reduce_sum(tf.where(tf.sequence_mask(k, probs.shape[-1]), probs, tf.zeros((), probs.dtype)), -1)


def scipy_log_prob(special, k, logits):
    return logits[np.arange(len(k)), k] - special.logsumexp(logits, -1)


def jax_log_prob(jax, k, logits):
    return jax.numpy.take_along_axis(logits, k[:, None], -1)[:, 0] - jax.nn.logsumexp(logits, -1)


def torch_log_prob(torch, k, logits):
    return -torch.nn.functional.cross_entropy(logits, k, reduction="none")


def torch_gradient(torch, k, logits):
    logits = logits.detach().requires_grad_()
    return torch.autograd.grad(torch_log_prob(torch, k, logits).sum(), logits)[0]


def torch_bernoulli(torch, k, logits):
    return -torch.nn.functional.binary_cross_entropy_with_logits(logits, k, reduction="none")


def torch_negative_binomial(torch, k, n, p):
    return torch.distributions.NegativeBinomial(n, 1 - p, validate_args=False).log_prob(k)


PEERS = {
    "Categorical.cdf": [
        Peer("numpy", masked_sum),
        Peer("torch", masked_sum),
        Peer("jax.numpy", masked_sum),
        Peer("tensorflow", tensorflow_cdf),
    ],
    "Categorical.log_prob": [
        Peer("scipy.special", scipy_log_prob),
        Peer("torch", torch_log_prob),
        Peer("jax", jax_log_prob),
        Peer("tensorflow", lambda tf, k, logits: -tf.nn.sparse_softmax_cross_entropy_with_logits(k, logits)),
    ],
    "Categorical.log_prob gradient": [
        Peer("torch", torch_gradient),
        Peer("jax", lambda jax, k, logits: jax.grad(lambda x: jax_log_prob(jax, k, x).sum())(logits)),
    ],
    "Bernoulli.log_prob": [
        Peer("scipy.special", lambda special, k, logits: special.log_expit((2 * k - 1) * logits)),
        Peer("torch", torch_bernoulli),
        Peer("jax", lambda jax, k, logits: jax.nn.log_sigmoid((2 * k - 1) * logits)),
        Peer("tensorflow", lambda tf, k, logits: -tf.nn.sigmoid_cross_entropy_with_logits(k, logits)),
    ],
    "NegativeBinomial.log_prob": [
        Peer("scipy.stats", lambda stats, k, n, p: stats.nbinom.logpmf(k, n, p)),
        Peer("torch", torch_negative_binomial),
        Peer("jax.scipy.stats", lambda stats, k, n, p: stats.nbinom.logpmf(k, n, p)),
    ],
}
