"""The field's own words, which say nothing about whoever uses them."""

import re

_SETTINGS = (
    r"(torch\.)?(b?float(16|32|64)?|float8_e\dm\d[a-z]{0,4}|complex(32|64|128)|q?u?int(4|8|16|32|64)?|bool|half|double"
    r"|long|(fp|bf|tf)(8|16|32|64)|channels_last(_3d)?|channels_first|contiguous(_format)?|strided)"
    r"|(cpu|cuda|gpu|mps|xpu|meta)(:\d{1,2})?|avx2|avx512|auto|default|all|eager|aot_eager|inductor|compiled?"
    r"|max-autotune(-no-cudagraphs)?|reduce-overhead|forward|backward|fwd|bwd|train|training|eval|inference"
    r"|nearest(-exact)?|(bi|tri)?linear|bicubic|tiny|small|medium|large|short|fast|slow|quick|full"
    r"|high|highest|base|head|old|new|debug|info|warning|error|bench(mark)?|baseline|reference|native|naive|fused"
    r"|foreach|dense|sparse|static|dynamic|causal|flash|efficient|math|x86(_64)?|aarch64"
    r"|(py)?torch(vision|script)?|aten|c10|dynamo|jit|numpy|pil(low)?|triton|cudnn|cublas|mkl(dnn)?|onednn|fbgemm|qnnpack"
)
_OPERATORS = """
    abs acos adadelta adagrad adam adamw adaptive_avg_pool adaptive_max_pool add addbmm addcdiv addcmul addmm addmv amax
    amin any arange argmax argmin argsort asin atan atan2 attention avg_pool baddbmm batch_norm batchnorm bernoulli
    bincount bmm bucketize cat cdist ceil celu channel_shuffle cholesky chunk clamp clone conv conv_transpose
    convolution copy cos cosh cross cross_entropy cummax cumprod cumsum det div dot dropout eig eigh einsum elu
    embedding embedding_bag eq erf erfinv exp expm1 fft fill flip floor fold gather gelu gemm gemv glu grid_sample
    group_norm groupnorm gru hardsigmoid hardswish hardtanh histc index index_add index_put index_select instance_norm
    interpolate inv isin kthvalue layer_norm layernorm leaky_relu lerp log log10 log1p log2 log_softmax logit logsigmoid
    logsumexp lstm lu masked_fill masked_select matmul max max_pool maximum mean median min minimum mish mlp mm mse_loss
    mul multinomial mv neg nll_loss nonzero norm normal outer pad permute pixel_shuffle pool pow prelu prod qr quantile
    rand randint randn randperm reciprocal relu relu6 remainder repeat repeat_interleave reshape resize rms_norm rmsnorm
    rmsprop rnn roll rope round rsqrt scaled_dot_product_attention scatter scatter_add scatter_reduce sdpa searchsorted
    selu sgd sigmoid sign silu sin sinh softmax softplus softsign solve sort split sqrt stack std sub sum svd take tan
    tanh topk transformer transpose tril triu unfold uniform unique upsample var where
"""
_MODELS = (
    r"(alexnet|(wide_)?resnet|resnext|vgg|densenet|mobilenet|squeezenet|shufflenet|efficientnet|regnet|mnasnet|googlenet"
    r"|inception|convnext|vit|deit|swin(3d)?|maxvit|unet|yolo|clip|whisper|(distil|al|ro|de)?bert(a)?|bart|t5"
    r"|(distil|nano)?gpt|llama|mistral|gemma|qwen|dlrm)"
    r"(\d{1,3}(?!\d)|[-_.]?(v\d(?!\d)|[bstlhx]\d{0,2}(?!\d)|\d{1,3}b|32x[48]d|bn|patch\d\d"
    r"|tiny|small|medium|base|large|xl|(un)?cased)"
    r"|[-_.]\d{1,2}(?!\d)|[-_](224|384)){0,4}"
)
_TERM = re.compile(
    rf"{_SETTINGS}|{_MODELS}|(torch\.|aten::)?({'|'.join(_OPERATORS.split())})([123]d)?_?", re.IGNORECASE | re.ASCII
)


def is_a_term(word: str) -> bool:
    """A dtype, a device, a mode, an operator or a well-known model."""
    return _TERM.fullmatch(word) is not None
