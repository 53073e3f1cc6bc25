"""Inputs and conversions for the transforms_* matrices. Needs torchvision 0.16 or later."""

import numpy as np
import torch
from PIL import Image
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def random_image(kind, height, width, device):
    pixels = np.random.RandomState(0).randint(0, 256, (3, height, width), dtype=np.uint8)
    if kind == "pil":
        return Image.fromarray(pixels.transpose(1, 2, 0))
    tensor = torch.from_numpy(pixels).to(device)
    return tv_tensors.Image(tensor) if kind == "tv_tensor" else tensor


def to_tensor(api, kind):
    """The steps to a uint8 tensor; `api` is `transforms` or `v2`."""
    return [api.PILToTensor()] if kind == "pil" else []


def to_float(api, kind):
    convert = (
        transforms.ConvertImageDtype(torch.float32) if api is transforms else v2.ToDtype(torch.float32, scale=True)
    )
    return [*to_tensor(api, kind), convert]
