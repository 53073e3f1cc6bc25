# Bilinear resize of one image. `--only sizes=core` or `--only sizes=extended` takes part of it.
name: Resize
threads: 1
axes:
  memory_format: [channels_last, channels_first]
  channels: [3, 4]
  dtype: [uint8, float32, float16]
  shape:
    - {sizes: core, size: [256, 256], out: [32, 32]}
    - {sizes: core, size: [256, 256], out: [224, 224]}
    - {sizes: core, size: [256, 256], out: [320, 320]}
    - {sizes: core, size: [520, 520], out: [32, 32]}
    - {sizes: core, size: [520, 520], out: [224, 224]}
    - {sizes: core, size: [712, 712], out: [32, 32]}
    - {sizes: core, size: [712, 712], out: [224, 224]}
    - {sizes: extended, size: [64, 64], out: [224, 224]}
    - {sizes: extended, size: [224, 224], out: [270, 268]}
    - {sizes: extended, size: [256, 256], out: [1024, 1024]}
    - {sizes: extended, size: [224, 224], out: [64, 64]}
    - {sizes: extended, size: [270, 268], out: [224, 224]}
    - {sizes: extended, size: [1024, 1024], out: [256, 256]}
  antialias: [true, false]
exclude:
  - {device: cpu, dtype: [float32, float16]}
  - {device: cuda, dtype: uint8}  # CUDA has no uint8 kernel
label: "{channels} torch.{dtype} {memory_format} bilinear ({size[0]}, {size[1]}) -> ({out[0]}, {out[1]}) aa={antialias}"
setup: |
  import numpy as np
  import torch
  import torch.nn.functional as F
  from PIL import Image

  pixels = np.random.RandomState(0).randint(0, 256, (*size, channels), dtype=np.uint8)
  layout = torch.channels_last if memory_format == "channels_last" else torch.contiguous_format
  x = torch.empty(1, channels, *size, dtype=getattr(torch, dtype), device=device, memory_format=layout)
  x.copy_(torch.from_numpy(pixels).permute(2, 0, 1))
  if channels == 3 and antialias:
      image, width_height = Image.fromarray(pixels), tuple(out[::-1])
variants:
  torch:
    stmt: F.interpolate(x, out, mode="bilinear", align_corners=False, antialias=antialias)
    check: |
      if antialias:  # Pillow always antialiases; band by band, or it would take a fourth for alpha
          bands = [Image.fromarray(pixels[..., band]) for band in range(channels)]
          expected = np.stack([band.resize(out[::-1], Image.BILINEAR) for band in bands])
          error = np.abs(output[0].float().cpu().numpy() - expected)
          assert error.mean() < 1 and error.max() <= 2, f"off from Pillow by {error.mean():.2f} on average, {error.max():g} at most"
  pillow:
    stmt: image.resize(width_height, Image.BILINEAR)
    when: channels == 3 and dtype == "uint8" and antialias
    reference: true
  torchvision:  # --only variant=torch,torchvision
    setup: from torchvision.transforms.functional import resize
    stmt: resize(x, out, antialias=antialias)
    optional: true
