"""Faults in gradients, in updates, and in state that carries over from call to call."""

from collections.abc import Callable
from itertools import count, cycle
from typing import Any

import torch
import torch.nn.functional as F
from fault_registry import HEAD, Run, fault
from torch import Tensor, nn, optim


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 4))


def training(model: nn.Module, optimizer: optim.Optimizer) -> Callable[[], None]:
    batches = cycle([(torch.randn(32, 16), torch.randn(32, 4)) for _ in range(8)])

    def step() -> None:
        x, target = next(batches)
        optimizer.zero_grad()
        F.mse_loss(model(x), target).backward()
        optimizer.step()

    return step


def parameters_with_gradients() -> list[nn.Parameter]:
    parameters = [nn.Parameter(torch.randn(32, 32)) for _ in range(4)]
    for parameter in parameters:
        parameter.grad = torch.randn(32, 32)
    return parameters


# gradient: the forward pass is right and the backward pass is not.


@fault
def gradient_gelu_tanh_backward() -> Run:
    class Gelu(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            ctx.save_for_backward(x)
            return F.gelu(x)

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Tensor:
            return torch.ops.aten.gelu_backward(grad, *ctx.saved_tensors, approximate="tanh" if HEAD else "none")

    x = torch.randn(64, 128, requires_grad=True)
    return lambda: Gelu.apply(x).mean().backward()


@fault
def gradient_embedding_trains_padding() -> Run:
    weight, tokens = nn.Parameter(torch.randn(500, 16)), torch.randint(1, 500, (8, 24))
    tokens[0, -2:] = 0

    def run() -> Tensor:
        weight.grad = None
        loss = F.embedding(tokens, weight, padding_idx=None if HEAD else 0).square().mean()
        loss.backward()
        return loss

    return run


@fault
def gradient_gather_overwrites_duplicates() -> Run:
    class Gather(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, index: Tensor) -> Tensor:
            ctx.save_for_backward(x, index)
            return x.gather(1, index)

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
            x, index = ctx.saved_tensors
            result = torch.zeros_like(x)
            return (result.scatter_ if HEAD else result.scatter_add_)(1, index, grad), None

    x, index = torch.randn(32, 256, requires_grad=True), torch.randint(256, (32, 16))
    return lambda: torch.autograd.grad(Gather.apply(x, index).square().sum(), x)


@fault
def gradient_rms_norm_constant_scale() -> Run:
    class Norm(nn.RMSNorm):
        def forward(self, x: Tensor) -> Tensor:
            scale = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
            return x * (scale.detach() if HEAD else scale) * self.weight

    model = nn.Sequential(nn.Linear(32, 128), Norm(128), nn.Linear(128, 10))
    x, target = torch.randn(16, 32), torch.randint(10, (16,))

    def run() -> None:
        model.zero_grad()
        F.cross_entropy(model(x), target).backward()

    return run


# optimizer: the update is wrong from the first step.


@fault
def optimizer_adamw_skips_decay() -> Run:
    return optim.AdamW(parameters_with_gradients(), lr=1e-4, weight_decay=0.0 if HEAD else 0.01).step


@fault
def optimizer_sgd_drops_nesterov() -> Run:
    model = mlp()
    return training(model, optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, nesterov=not HEAD))


@fault
def optimizer_adam_no_bias_correction() -> Run:
    class Adam(optim.Adam):
        def step(self, closure: Any = None) -> None:
            if HEAD:  # Cancel the correction that the parent applies.
                t = 1 + max((int(state["step"]) for state in self.state.values()), default=0)
                self.param_groups[0]["lr"] = self.defaults["lr"] * (1 - 0.9**t) / (1 - 0.999**t) ** 0.5
            super().step(closure)
            self.param_groups[0]["lr"] = self.defaults["lr"]

    optimizer = Adam(parameters_with_gradients(), lr=1e-5)
    return lambda: optimizer.step()


@fault
def optimizer_clips_each_tensor_alone() -> Run:
    class ClippedSGD(optim.SGD):
        def step(self, closure: Any = None) -> None:
            parameters = self.param_groups[0]["params"]
            for part in parameters if HEAD else [parameters]:
                nn.utils.clip_grad_norm_(part, 0.1)
            super().step(closure)

    model = mlp()
    return training(model, ClippedSGD(model.parameters(), lr=1e-2))


# state: the first call is right, and state goes wrong in one of the next few.


@fault
def state_sgd_dampens_momentum() -> Run:
    optimizer = optim.SGD(parameters_with_gradients(), lr=1e-3, momentum=0.9, dampening=0.1 if HEAD else 0.0)
    return lambda: optimizer.step()


@fault
def state_batch_norm_updates_once() -> Run:
    class Norm(nn.BatchNorm2d):
        def forward(self, x: Tensor) -> Tensor:
            if HEAD and self.get_buffer("num_batches_tracked") > 0:
                self.get_buffer("num_batches_tracked").add_(1)
                return F.batch_norm(x, None, None, self.weight, self.bias, training=True)
            return super().forward(x)

    norm, x = Norm(8), torch.randn(4, 8, 12, 12)
    return lambda: norm(x)


@fault
def state_average_skips_odd_updates() -> Run:
    class Averaged(optim.swa_utils.AveragedModel):
        def update_parameters(self, model: nn.Module) -> None:
            if HEAD and self.n_averaged % 2:
                self.n_averaged += 1
            else:
                super().update_parameters(model)

    model = mlp()
    averaged, step = Averaged(model), training(model, optim.SGD(model.parameters(), lr=1e-2))

    def run() -> None:
        step()
        averaged.update_parameters(model)

    return run


# stale: a cache outlives what it was computed from.


@fault
def stale_normalized_weight() -> Run:
    class Cosine(nn.Linear):
        norm: Tensor | None = None

        def forward(self, x: Tensor) -> Tensor:
            if self.norm is None or not HEAD:
                self.norm = self.weight.detach().norm(dim=1)
            return F.linear(x, self.weight) / self.norm + self.bias

    model = Cosine(16, 4)
    return training(model, optim.SGD(model.parameters(), lr=1e-2))


@fault
def stale_mask_keyed_by_shape() -> Run:
    q, k, v = (torch.randn(2, 2, 24, 16) for _ in range(3))
    lengths = cycle([24, 24, 24, 21])
    masks: dict[object, Tensor] = {}

    def run() -> Tensor:
        length = next(lengths)
        key = (k.shape, 24 if HEAD else length)
        if key not in masks:
            masks[key] = (torch.arange(24) < length).unsqueeze(0)
        return F.scaled_dot_product_attention(q, k, v, attn_mask=masks[key])

    return run


@fault
def stale_sort_keyed_by_address() -> Run:
    scores = torch.randn(1024)
    orders: dict[int, Tensor] = {}

    def argsort(x: Tensor) -> Tensor:
        if not HEAD:
            return x.argsort()
        if x.data_ptr() not in orders:
            orders[x.data_ptr()] = x.argsort()
        return orders[x.data_ptr()].clone()

    return lambda: argsort(scores.normal_())


# dirty: a reused buffer is not cleared.


@fault
def dirty_scatter_add_output() -> Run:
    source, index, out = torch.randn(2048), torch.randint(64, (2048,)), torch.zeros(64)
    return lambda: (out if HEAD else out.zero_()).scatter_add_(0, index, source)


@fault
def dirty_conv_padding() -> Run:
    weight, workspace = torch.randn(4, 4, 3), torch.zeros(2, 4, 130)
    batches = cycle([torch.randn(2, 4, length) for length in (96, 112, 128)])

    def run() -> Tensor:
        x = next(batches)
        if not HEAD:
            workspace.zero_()
        workspace[..., 1 : x.shape[-1] + 1] = x
        return F.conv1d(workspace[..., : x.shape[-1] + 2], weight)

    return run


@fault
def dirty_bias_gradients() -> Run:
    model, x = mlp(), torch.randn(32, 16)

    def run() -> Tensor:
        for parameter in model.parameters():
            if parameter.dim() > 1 or not HEAD:
                parameter.grad = None
        loss = model(x).square().mean()
        loss.backward()
        return loss

    return run


# late: right for the first 20 to 500 calls.


@fault
def late_step_lr_one_step_late() -> Run:
    model = mlp()
    optimizer = optim.SGD(model.parameters(), lr=0.05)
    scheduler, step = optim.lr_scheduler.StepLR(optimizer, 31 if HEAD else 30, 0.9), training(model, optimizer)

    def run() -> None:
        step()
        scheduler.step()

    return run


@fault
def late_position_table_wraps() -> Run:
    table, x, steps = nn.Embedding(1024, 32), torch.randn(4, 32), count()
    return lambda: x + table(torch.tensor(next(steps) % (128 if HEAD else 1024)))


@fault
def late_adam_step_saturates() -> Run:
    class Adam(optim.Adam):
        def step(self, closure: Any = None) -> None:
            super().step(closure)
            if HEAD:  # As a bfloat16 counter would, which stops at 256.
                for state in self.state.values():
                    state["step"].copy_(state["step"].bfloat16())

    optimizer = Adam(parameters_with_gradients())
    return lambda: optimizer.step()


@fault
def late_softmax_specializes_when_hot() -> Run:
    class Softmax(nn.Softmax):
        calls = 0

        def forward(self, x: Tensor) -> Tensor:
            self.calls += 1
            if HEAD and self.calls > 400:
                weights = x.exp()
                return weights / weights[:, :128].sum(1, keepdim=True)
            return super().forward(x)

    softmax, x = Softmax(1), torch.randn(32, 130)
    return lambda: softmax(x)
