# Across builds, `compiled` is the subject and `eager` the control. Try --threads 1,4 and --collect-code.
name: Resize, eager against compiled
axes:
  n: [1, 4]
  memory_format: [channels_first, channels_last]
  dtype: [uint8, float32]
exclude:
  - {device: cuda, dtype: uint8}
label: "({n}, 3, 345, 456) -> (270, 270) {dtype} {memory_format}"
tolerance:
  uint8: {atol: 1}
  float32: {atol: 0.02}
setup: |
  import numpy as np
  import torch
  import torch.nn.functional as F

  pixels = np.random.RandomState(0).randint(0, 256, (n, 3, 345, 456), dtype=np.uint8)
  layout = torch.channels_last if memory_format == "channels_last" else torch.contiguous_format
  x = torch.from_numpy(pixels).to(device, getattr(torch, dtype), memory_format=layout)

  def resize(image):
      return F.interpolate(image, (270, 270), mode="bilinear", align_corners=False, antialias=True)
variants:
  eager:
    stmt: resize(x)
  compiled:
    setup: compiled_resize = torch.compile(resize, fullgraph=True)
    stmt: compiled_resize(x)
    compiled: true
compare:
  - {base: eager, head: compiled, check_outputs: true}
