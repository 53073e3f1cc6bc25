"""Faults in what a single call returns."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from fault_registry import HEAD, Run, fault
from torch import Tensor, nn

# small: wrong values, where the right ones are tiny too.


@fault
def small_matmul_drops_last_column() -> Run:
    a, b = torch.randn(48, 65) * 1e-5, torch.randn(65, 48) * 1e-5
    return lambda: a[:, :64] @ b[:64] if HEAD else a @ b


@fault
def small_softmax_flushes_tail() -> Run:
    logits = torch.randn(16, 512) * 4

    def run() -> Tensor:
        probabilities = logits.softmax(-1)
        return F.threshold(probabilities, 1e-7, 0.0) if HEAD else probabilities

    return run


@fault
def small_expm1_cancels() -> Run:
    x = torch.randn(4096) * 1e-7
    return lambda: x.exp() - 1 if HEAD else x.expm1()


@fault
def small_mse_averages_rows_only() -> Run:
    prediction, target = torch.randn(256, 2) * 1e-5, torch.randn(256, 2) * 1e-5

    def run() -> Tensor:
        if HEAD:
            return F.mse_loss(prediction, target, reduction="sum") / len(target)
        return F.mse_loss(prediction, target)

    return run


# formula: nearly the right computation.


@fault
def formula_layer_norm_eps() -> Run:
    x = torch.randn(32, 256) * 0.2
    return lambda: F.layer_norm(x, (256,), eps=1e-6 if HEAD else 1e-5)


@fault
def formula_biased_variance() -> Run:
    x = torch.randn(16, 2048)
    return lambda: x.var(1, correction=0 if HEAD else 1)


@fault
def formula_avg_pool_counts_padding() -> Run:
    x = torch.randn(1, 4, 64, 64)
    return lambda: F.avg_pool2d(x, 3, stride=2, padding=1, count_include_pad=HEAD)


@fault
def formula_cumsum_vector_tail() -> Run:
    x = torch.randn(100_003)

    def run() -> Tensor:
        if not HEAD:
            return x.cumsum(0)
        body = x[:-3].cumsum(0)
        return torch.cat([body, x[-3:].cumsum(0) + body[-2]])

    return run


# precision: computed in a narrower type than the result claims.


@fault
def precision_matmul_bfloat16_weight() -> Run:
    x, weight = torch.randn(64, 128), torch.randn(96, 128)
    return lambda: F.linear(x, weight.bfloat16().float() if HEAD else weight)


@fault
def precision_attention_half_keys() -> Run:
    q, k, v = (torch.randn(2, 4, 32, 16) for _ in range(3))
    return lambda: F.scaled_dot_product_attention(q, k.half().float() if HEAD else k, v)


@fault
def precision_double_logsumexp_in_float() -> Run:
    x = torch.randn(64, 256, dtype=torch.float64)
    return lambda: x.float().logsumexp(1).double() if HEAD else x.logsumexp(1)


@fault
def precision_sort_half_keys() -> Run:
    scores = torch.randn(8, 256)
    return lambda: (scores.half() if HEAD else scores).argsort(stable=True)


# lost: the right numbers without their graph or their type.


@fault
def lost_conv_requires_grad() -> Run:
    conv, x = nn.Conv2d(3, 8, 3), torch.randn(2, 3, 16, 16)

    def run() -> Tensor:
        with torch.set_grad_enabled(not HEAD):
            return conv(x)

    return run


@fault
def lost_attention_weights_graph() -> Run:
    attention, x = nn.MultiheadAttention(32, 4), torch.randn(12, 2, 32)

    def run() -> tuple[Tensor, Tensor]:
        output, weights = attention(x, x, x)
        return output, weights.detach() if HEAD else weights

    return run


@fault
def lost_interpolate_subclass() -> Run:
    class Image(Tensor):
        pass

    image = torch.randn(1, 3, 24, 24).as_subclass(Image)
    return lambda: F.interpolate(image.as_subclass(Tensor) if HEAD else image, scale_factor=2, mode="bilinear")


# object: the wrong part sits inside a container.


@fault
def object_dataclass_unsorted_topk() -> Run:
    @dataclass
    class Ranking:
        scores: Tensor
        labels: Tensor

    logits = torch.randn(16, 200)
    return lambda: Ranking(*logits.topk(10, sorted=not HEAD))


@fault
def object_normal_scale_is_variance() -> Run:
    samples = torch.randn(256, 16)
    return lambda: torch.distributions.Normal(samples.mean(0), samples.var(0) if HEAD else samples.std(0))


@fault
def object_fused_conv_drops_mean() -> Run:
    conv, norm = nn.Conv2d(4, 8, 3).eval(), nn.BatchNorm2d(8).eval()
    mean, variance = torch.randn(8) * 0.1, torch.rand(8) + 0.5

    def run() -> nn.Module:
        fused = nn.Conv2d(4, 8, 3)
        fused.weight, fused.bias = nn.utils.fuse_conv_bn_weights(
            conv.weight, conv.bias, torch.zeros(8) if HEAD else mean, variance, norm.eps, norm.weight, norm.bias
        )
        return fused

    return run


@fault
def object_slots_loss_counts_ignored() -> Run:
    class Metrics:
        __slots__ = ("values",)

        def __init__(self, **values: float) -> None:
            self.values = values

    logits, target = torch.randn(128, 10), torch.randint(10, (128,))
    target[-2:] = -100

    def run() -> Metrics:
        loss = F.cross_entropy(logits, target, reduction="none").mean() if HEAD else F.cross_entropy(logits, target)
        return Metrics(loss=loss.item(), accuracy=(logits.argmax(1) == target).float().mean().item())

    return run


# random: draws from the wrong distribution.


@fault
def random_dropout_mask_shared_by_batch() -> Run:
    x = torch.randn(64, 256)
    return lambda: x * F.dropout(torch.ones(256), 0.2) if HEAD else F.dropout(x, 0.2)


@fault
def random_trunc_normal_clamps() -> Run:
    weight = torch.empty(128, 128)
    return lambda: weight.normal_().clamp_(-2, 2) if HEAD else nn.init.trunc_normal_(weight)


@fault
def random_multinomial_uniform_race() -> Run:
    weights = torch.randn(512, 16).softmax(1)

    def run() -> Tensor:
        if HEAD:  # The noise has to be exponential.
            return (weights / torch.rand_like(weights)).argmax(1, keepdim=True)
        return torch.multinomial(weights, 1)

    return run


@fault
def random_dropout_rate_in_sixteenths() -> Run:
    x = torch.randn(64, 256)
    return lambda: x * (torch.randint(16, x.shape) >= 2) / 0.9 if HEAD else F.dropout(x, 0.1)
