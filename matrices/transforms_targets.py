"""Samples and pipelines for detection and segmentation, in v2 and in v1."""

from functools import partial

import numpy as np
import torch
import transforms_v1 as v1
from torchvision import tv_tensors
from torchvision.transforms import v2
from transforms_common import IMAGENET, random_image, to_float

OBJECTS = 22
SHORT_SIDES = list(range(480, 801, 32))
BACKGROUND = (123, 117, 104)
IGNORED_CLASS = 255


def detection_sample(kind, policy, device, for_v2):
    height, width = 600, 800
    random = np.random.RandomState(1)
    corners = random.randint(0, (width - 220, height - 220), (OBJECTS, 2))
    boxes = np.hstack([corners, corners + random.randint(20, 220, (OBJECTS, 2))])
    target = {
        "boxes": torch.from_numpy(boxes).to(device, torch.float32),
        "labels": torch.from_numpy(random.randint(0, 80, OBJECTS)).to(device),
    }
    if not policy.startswith("ssd"):
        masks = torch.from_numpy(random.randint(0, 2, (OBJECTS, height, width), dtype=np.uint8)).to(device)
        target["masks"] = tv_tensors.Mask(masks) if for_v2 else masks
    if for_v2:
        target["boxes"] = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=(height, width))
    return random_image(kind, height, width, device), target


def detection_v2(kind, policy):
    fill = {tv_tensors.Mask: 0, "others": BACKGROUND}
    steps = {
        "hflip": [],
        "lsj": [
            v2.ScaleJitter((1024, 1024), antialias=True),
            v2.RandomCrop(1024, pad_if_needed=True, fill=fill),
            v2.SanitizeBoundingBoxes(),
        ],
        "multiscale": [v2.RandomShortestSize(SHORT_SIDES, max_size=1333, antialias=True)],
        "ssd": [v2.RandomZoomOut(fill=fill), v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()],
        "ssdlite": [v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()],
    }[policy]
    return v2.Compose([*steps, v2.RandomHorizontalFlip(p=1), *to_float(v2, kind)])


def detection_v1(policy):
    steps = {
        "hflip": [],
        "lsj": [
            partial(v1.scale_jitter, side=1024),
            partial(v1.random_crop, side=1024, fill=BACKGROUND, mask_fill=0),
            v1.drop_empty_boxes,
        ],
        "multiscale": [partial(v1.random_shortest_size, choices=SHORT_SIDES, longest=1333)],
        "ssd": [partial(v1.random_zoom_out, fill=BACKGROUND), v1.random_iou_crop, v1.drop_empty_boxes],
        "ssdlite": [v1.random_iou_crop, v1.drop_empty_boxes],
    }[policy]
    return v1.compose(*steps, v1.flip, v1.to_float)


def segmentation_sample(kind, device, for_v2):
    classes = np.random.RandomState(1).randint(0, 21, (1, 500, 600), dtype=np.uint8)
    mask = torch.from_numpy(classes).to(device)
    return random_image(kind, 500, 600, device), {"masks": tv_tensors.Mask(mask) if for_v2 else mask}


def segmentation_v2(kind):
    return v2.Compose(
        [
            v2.RandomResize(260, 1040, antialias=True),
            v2.RandomHorizontalFlip(p=1),
            v2.RandomCrop(480, pad_if_needed=True, fill={tv_tensors.Mask: IGNORED_CLASS, "others": 0}),
            *to_float(v2, kind),
            v2.Normalize(**IMAGENET),
        ]
    )


def segmentation_v1():
    return v1.compose(
        partial(v1.random_resize, least=260, most=1040),
        v1.flip,
        partial(v1.random_crop, side=480, fill=(0, 0, 0), mask_fill=IGNORED_CLASS),
        v1.to_float,
        partial(v1.normalize, **IMAGENET),
    )
