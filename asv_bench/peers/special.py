from asv_bench.peers import Peer


def named(module, name):
    return Peer(module, lambda library, *args: getattr(library, name)(*args))


def everywhere(name, torch=None, tensorflow=None):
    """The function of this name in SciPy and JAX, and under the given names in the others."""
    peers = [named("scipy.special", name), named("jax.scipy.special", name)]
    peers += [named("torch.special", torch)] if torch else []
    return peers + ([named("tensorflow.math", tensorflow)] if tensorflow else [])


def normalising(name):
    peers = [named(module, name) for module in ("scipy.special", "jax.nn", "torch")]
    return [*peers, named("tensorflow.nn", name)]


def gradient(name):
    def in_torch(torch, x, g):
        x = x.detach().requires_grad_()
        return torch.autograd.grad((getattr(torch, name)(x, 1) * g).sum(), x)[0]

    return [
        Peer("torch", in_torch),
        Peer("jax", lambda jax, x, g: jax.grad(lambda x: (getattr(jax.nn, name)(x) * g).sum())(x)),
    ]


def weighted(library, a, b):
    return library.logsumexp(a, axis=1, b=b, keepdims=True, return_sign=True)


PEERS = {
    "gammaln": everywhere("gammaln", "gammaln", "lgamma"),
    "digamma": everywhere("digamma", "digamma", "digamma"),
    "polygamma": everywhere("polygamma", "polygamma"),
    "betaln": everywhere("betaln"),
    "erf": everywhere("erf", "erf", "erf"),
    "erfc": everywhere("erfc", "erfc", "erfc"),
    "erfcx": [named("scipy.special", "erfcx"), named("torch.special", "erfcx")],
    "erfinv": everywhere("erfinv", "erfinv", "erfinv"),
    "erfcinv": [named("scipy.special", "erfcinv"), named("tensorflow.math", "erfcinv")],
    "ndtri_exp": [named("scipy.special", "ndtri_exp")],
    "gamma": everywhere("gamma"),
    "beta": everywhere("beta"),
    **{name: everywhere(name, name, f"bessel_{name}") for name in ("i0", "i0e", "i1", "i1e")},
    "ndtr": everywhere("ndtr", "ndtr"),
    "log_ndtr": everywhere("log_ndtr", "log_ndtr"),
    "ndtri": everywhere("ndtri", "ndtri", "ndtri"),
    "expit": everywhere("expit", "expit", "sigmoid"),
    "log_expit": [
        named("scipy.special", "log_expit"),
        named("jax.nn", "log_sigmoid"),
        named("torch.nn.functional", "logsigmoid"),
        named("tensorflow.math", "log_sigmoid"),
    ],
    "logit": everywhere("logit", "logit"),
    "xlogy": everywhere("xlogy", "xlogy", "xlogy"),
    "xlog1py": everywhere("xlog1py", "xlog1py", "xlog1py"),
    "logsumexp": everywhere("logsumexp", "logsumexp", "reduce_logsumexp"),
    "logsumexp with weights": [Peer("scipy.special", weighted), Peer("jax.scipy.special", weighted)],
    "softmax": normalising("softmax"),
    "log_softmax": normalising("log_softmax"),
    "softmax gradient": gradient("softmax"),
    "softmax gradient under jit": gradient("softmax"),
    "log_softmax gradient": gradient("log_softmax"),
}
