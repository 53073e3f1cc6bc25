name: Models
axes:
  network:
    - {model: resnet18, shape: [1, 3, 224, 224]}
    - {model: swin3d_t, shape: [1, 3, 8, 112, 112]}
label: "{model} {shape}"
tolerance: {rtol: 1e-3, atol: 1e-4}
setup: |
  import numpy as np
  import torch
  import torchvision

  random = np.random.RandomState(0)

  def uniform(shape):  # from numpy, since two versions of torch need not draw alike
      return torch.from_numpy(random.randint(-127, 128, shape, dtype=np.int8)) / 127

  net = torchvision.models.get_model(model).eval().requires_grad_(False)
  for name, weights in sorted(net.named_parameters()):
      if weights.ndim > 1:
          weights.copy_(uniform(weights.shape) * (3 / weights[0].numel()) ** 0.5)
      elif name.endswith("bias"):
          weights.zero_()
  net, x = net.to(device), uniform(shape).to(device)

  @torch.inference_mode()
  def infer():
      return net(x)
stmt: infer()
