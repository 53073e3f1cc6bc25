# Resize: 4 torch.uint8 channels_first bilinear (270, 268) -> (224, 224) aa=False [torch]
# slower: 167 µs on 2.0.1, 217 µs on 2.1.0, speed-up 0.77×
# Measured with MALLOC_MMAP_THRESHOLD_=1073741824 MALLOC_TRIM_THRESHOLD_=4294967296

import timeit

import torch

print("torch", torch.__version__, torch.version.git_version)
torch.set_num_threads(1)
torch.manual_seed(0)

memory_format = 'channels_first'
channels = 4
dtype = 'uint8'
sizes = 'extended'
size = [270, 268]
out = [224, 224]
antialias = False
device = 'cpu'
threads = 1

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

pixels = np.random.RandomState(0).randint(0, 256, (*size, channels), dtype=np.uint8)
layout = torch.channels_last if memory_format == "channels_last" else torch.contiguous_format
x = torch.empty(1, channels, *size, dtype=getattr(torch, dtype), device=device, memory_format=layout)
x.copy_(torch.from_numpy(pixels).permute(2, 0, 1))

torch.manual_seed(1)
_output = F.interpolate(x, out, mode='bilinear', align_corners=False, antialias=antialias)
if isinstance(_output, torch.Tensor) and _output.layout == torch.strided:
    print("output", _output.dtype, tuple(_output.shape), "strides", _output.stride(), "sum", _output.detach().sum().item())
output = _output
if antialias:  # Pillow always antialiases; band by band, or it would take a fourth for alpha
    bands = [Image.fromarray(pixels[..., band]) for band in range(channels)]
    expected = np.stack([band.resize(out[::-1], Image.BILINEAR) for band in bands])
    error = np.abs(output[0].float().cpu().numpy() - expected)
    assert error.mean() < 1 and error.max() <= 2, f"off from Pillow by {error.mean():.2f} on average, {error.max():g} at most"

def _run(calls):
    for _ in range(calls):
        F.interpolate(x, out, mode='bilinear', align_corners=False, antialias=antialias)


_calls = 1
while timeit.timeit(lambda: _run(_calls), number=1) < 0.05:
    _calls *= 2
_times = sorted(timeit.repeat(lambda: _run(_calls), number=1, repeat=9))
print(f"{_times[4] / _calls * 1e6:.2f} us per call")
