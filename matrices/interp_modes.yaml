# The other modes of resize, on a batch of four, and on sliced input that is not contiguous.
name: Resize modes
axes:
  method:
    - {mode: nearest, antialias: false}
    - {mode: bicubic, antialias: false}
    - {mode: bicubic, antialias: true}
  dtype: [uint8, float32]
  layout: [channels_last, channels_first, sliced]
  shape:
    - {size: [256, 256], out: [224, 224]}
    - {size: [520, 520], out: [64, 64]}
exclude:
  - {device: cuda, dtype: uint8, mode: bicubic}
label: "{mode} aa={antialias} {dtype} {layout} {size} -> {out}"
tolerance:
  uint8: {atol: 1}
  float32: {atol: 0.02}  # values run to 255, and a last bit in a coordinate moves them this far
setup: |
  import numpy as np
  import torch
  import torch.nn.functional as F

  margin = 8 if layout == "sliced" else 0
  pixels = np.random.RandomState(0).randint(0, 256, (4, 3, size[0] + margin, size[1] + margin), dtype=np.uint8)
  x = torch.from_numpy(pixels).to(device, getattr(torch, dtype))[..., margin:, margin:]
  if layout == "channels_last":
      x = x.contiguous(memory_format=torch.channels_last)
  options = {} if mode == "nearest" else {"align_corners": False, "antialias": antialias}
stmt: F.interpolate(x, out, mode=mode, **options)
