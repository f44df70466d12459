from asv_bench.peers import Peer
from tests.cases.autodiff import chain


def with_torch(torch, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(chain(torch, x), x)[0]


# Only a library that records the ops on each call does the same work: a compiled graph has no tape to time.
PEERS = {"gradient of a chain": [Peer("torch", with_torch)]}
