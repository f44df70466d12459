import numpy as np

from asv_bench.peers import Peer


def as_arrays(module, a, b, x):
    """TensorFlow would take a Python float as a float32."""
    return np.asarray(a, x.dtype), np.asarray(b, x.dtype), x


def tfp_gradients(tfp, *args):
    value, gradients = tfp.math.value_and_gradient(tfp.math.betainc, *args)
    return value, *gradients


# Neither torch nor NumPy has the function, and only TensorFlow Probability has its gradient in a and b.
GRADIENTS = [Peer("tensorflow_probability", tfp_gradients)]

PEERS = {
    "betainc": [
        Peer("scipy.special", lambda special, *args: special.betainc(*args)),
        Peer("tensorflow", lambda tf, *args: tf.math.betainc(*args), as_arrays),
        Peer("jax.scipy.special", lambda special, *args: special.betainc(*args)),
    ],
    "betainc_partials": GRADIENTS,
    "betainc and its gradients": GRADIENTS,
    "betaincinv": [
        Peer("scipy.special", lambda special, *args: special.betaincinv(*args)),
        Peer("tensorflow_probability", lambda tfp, *args: tfp.math.betaincinv(*args), as_arrays),
    ],
}
