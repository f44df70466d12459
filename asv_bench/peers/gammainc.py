import numpy as np

from asv_bench.peers import Peer


def as_arrays(module, a, x):
    """TensorFlow would take a Python float as a float32."""
    return np.asarray(a, x.dtype), x


def tensorflow_gradients(tf, *args):
    with tf.GradientTape() as tape:
        tape.watch(args)
        value = tf.math.igamma(*args)
    return value, *tape.gradient(value, args)


def jax_gradients(jax, *args):
    value, pullback = jax.vjp(jax.lax.igamma, *args)
    return value, *pullback(jax.numpy.ones_like(value))


# torch has no gradient in the shape, and no inverse.
PEERS = {
    "gammainc": [
        Peer("scipy.special", lambda special, *args: special.gammainc(*args)),
        Peer("tensorflow", lambda tf, *args: tf.math.igamma(*args), as_arrays),
        Peer("jax.scipy.special", lambda special, *args: special.gammainc(*args)),
        Peer("torch.special", lambda special, *args: special.gammainc(*args), as_arrays),
    ],
    "gammaincc": [
        Peer("scipy.special", lambda special, *args: special.gammaincc(*args)),
        Peer("tensorflow", lambda tf, *args: tf.math.igammac(*args)),
        Peer("jax.scipy.special", lambda special, *args: special.gammaincc(*args)),
        Peer("torch.special", lambda special, *args: special.gammaincc(*args)),
    ],
    "gammainc and its gradients": [Peer("tensorflow", tensorflow_gradients), Peer("jax", jax_gradients)],
    "gammaincinv": [
        Peer("scipy.special", lambda special, *args: special.gammaincinv(*args)),
        Peer("tensorflow_probability", lambda tfp, *args: tfp.math.igammainv(*args), as_arrays),
    ],
}
