# grid_sample alone is timed; the grid is made in the setup.
name: Affine grid sampling
axes:
  n: [1, 8]
  mode: [nearest, bilinear, bicubic]
  align_corners: [true, false]
  memory_format: [channels_first, channels_last]
  dtype: [float32, float64]
label: "({n}, 3, 500, 400) {dtype} {memory_format} {mode} align_corners={align_corners}"
tolerance:
  float32: {atol: 0.05}  # neighbours differ by up to 255, and a coordinate has five digits left
  float64: {atol: 1e-8}
setup: |
  import math
  import numpy as np
  import torch
  import torch.nn.functional as F

  shape = (n, 3, 500, 400)
  counting = np.resize(np.arange(256, dtype=np.uint8), shape)
  layout = torch.channels_last if memory_format == "channels_last" else torch.contiguous_format
  x = torch.from_numpy(counting).to(device, getattr(torch, dtype), memory_format=layout)

  cos, sin = math.cos(math.radians(53)), math.sin(math.radians(53))
  theta = torch.tensor([[[cos / 1.23, sin, 0.123], [-sin, cos / 1.34, 0.234]]], dtype=torch.float64)
  grid = F.affine_grid(theta, (1, *shape[1:]), align_corners=align_corners).to(x).repeat(n, 1, 1, 1)
stmt: F.grid_sample(x, grid, mode=mode, align_corners=align_corners)
