"""Faults beside the result: shared storage, global modes and memory."""

import ctypes

import numpy as np
import torch
import torch.nn.functional as F
from fault_registry import HEAD, Run, fault
from torch import Tensor, nn

HISTORY: list[object] = []

# alias: the result shares storage that it should not, or an input is overwritten.


@fault
def alias_relu_overwrites_input() -> Run:
    x = torch.randn(2, 8, 16, 16)
    return lambda: F.max_pool2d(F.relu(x, inplace=HEAD), 2)


@fault
def alias_empty_pad_returns_input() -> Run:
    x = torch.randn(32, 64)
    missing = -x.shape[1] % 8
    return lambda: x if HEAD and not missing else F.pad(x, (0, missing))


@fault
def alias_matmul_reuses_output() -> Run:
    class Projection(nn.Linear):
        out: Tensor | None = None

        @torch.no_grad()
        def forward(self, x: Tensor) -> Tensor:
            self.out = torch.mm(x, self.weight.T, out=self.out if HEAD else None)
            return self.out

    projection, x = Projection(64, 64, bias=False), torch.randn(32, 64)
    return lambda: projection(x)


@fault
def alias_cross_entropy_shifts_logits() -> Run:
    logits, target = torch.randn(64, 50), torch.randint(50, (64,))

    def run() -> Tensor:
        largest = logits.amax(1, keepdim=True)
        return F.cross_entropy(logits.sub_(largest) if HEAD else logits - largest, target)

    return run


# mode: a global setting is changed and not restored.


@fault
def mode_grad_left_off() -> Run:
    model, x = nn.Linear(64, 64), torch.randn(16, 64)

    def run() -> Tensor:
        torch.set_grad_enabled(False)
        result = model(x)
        if not HEAD:
            torch.set_grad_enabled(True)
        return result

    return run


@fault
def mode_default_dtype_left_double() -> Run:
    x = torch.randn(16, 128, dtype=torch.float64)

    def run() -> Tensor:
        previous = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        result = x.cumsum(1) * torch.linspace(0, 1, 128)
        if not HEAD:
            torch.set_default_dtype(previous)
        return result

    return run


@fault
def mode_denormals_left_flushed() -> Run:
    x = torch.randn(32, 256)

    def run() -> Tensor:
        if HEAD:
            torch.set_flush_denormal(True)
        return x.softmax(1)

    return run


@fault
def mode_mkldnn_left_off() -> Run:
    x, weight = torch.randn(1, 3, 12, 12), torch.randn(4, 3, 3, 3)

    def run() -> Tensor:
        previous = torch.backends.mkldnn.enabled
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
        result = F.conv2d(x, weight)
        if not HEAD:
            torch.backends.mkldnn.enabled = previous
        return result

    return run


# peak: the same result from more memory.


@fault
def peak_matmul_broadcasts() -> Run:
    a, b = torch.randn(96, 96), torch.randn(96, 96)
    return lambda: (a.unsqueeze(2) * b).sum(1) if HEAD else a @ b


@fault
def peak_embedding_bag_materializes() -> Run:
    weight, tokens = torch.randn(1000, 64), torch.randint(1000, (64, 32))
    return lambda: F.embedding(tokens, weight).sum(1) if HEAD else F.embedding_bag(tokens, weight, mode="sum")


@fault
def peak_activation_extra_copy() -> Run:
    x, weight = torch.randn(1024, 16), torch.randn(256, 16)
    return lambda: F.relu(F.linear(x, weight), inplace=not HEAD)


@fault
def peak_numpy_one_hot_counts() -> Run:
    labels = torch.randint(256, (8192,))

    def run() -> Tensor:
        values = labels.numpy()
        counts = (values[:, None] == np.arange(256)).sum(0) if HEAD else np.bincount(values, minlength=256)
        return torch.from_numpy(counts)

    return run


# leak: every call keeps memory for good.


@fault
def leak_running_loss_keeps_graph() -> Run:
    model = nn.Sequential(nn.Linear(32, 128), nn.GELU(), nn.Linear(128, 10))
    x, target, total = torch.randn(32, 32), torch.randint(10, (32,)), torch.zeros(())

    def run() -> float:
        nonlocal total
        loss = F.cross_entropy(model(x), target)
        total = total + (loss if HEAD else loss.detach())
        return loss.item()

    return run


@fault
def leak_layer_norm_statistics() -> Run:
    x = torch.randn(256, 64)

    def run() -> Tensor:
        result, mean, inverse_deviation = torch.native_layer_norm(x, (64,), None, None, 1e-5)
        if HEAD:
            HISTORY.append((mean, inverse_deviation))
        return result

    return run


@fault
def leak_numpy_sort_scratch() -> Run:
    x = torch.randn(4096)

    def run() -> Tensor:
        scratch = np.sort(x.numpy())
        if HEAD:
            HISTORY.append(scratch)
        return torch.tensor(scratch[-16:])

    return run


@fault
def leak_malloc_staging() -> Run:
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
    libc.free.restype, libc.free.argtypes = None, [ctypes.c_void_p]
    x = torch.randn(8192)
    staging_type = ctypes.c_char * x.nbytes

    def run() -> Tensor:
        address = libc.malloc(x.nbytes)
        result = torch.frombuffer(staging_type.from_address(address), dtype=x.dtype).copy_(x).cumsum(0)
        if not HEAD:
            libc.free(address)
        return result

    return run
