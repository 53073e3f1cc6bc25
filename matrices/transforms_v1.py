"""Detection and segmentation steps on v1's functions, since torchvision ships none.

Each step takes and returns (image, target), and changes neither. Each draws its random numbers in
the order that its v2 counterpart does, so that one seed gives both the same work.
"""

import torch
from torchvision.ops import box_iou
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as F

LEAST_OVERLAPS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)


def compose(*steps):
    def pipeline(image, target):
        for step in steps:
            image, target = step(image, target)
        return image, target

    return pipeline


def _mapped(target, **functions):
    return {name: functions[name](value) if name in functions else value for name, value in target.items()}


def _resize(image, target, height, width):
    old_width, old_height = F.get_image_size(image)
    return F.resize(image, [height, width], antialias=True), _mapped(
        target,
        boxes=lambda boxes: boxes * boxes.new_tensor([width / old_width, height / old_height] * 2),
        masks=lambda masks: F.resize(masks, [height, width], InterpolationMode.NEAREST),
    )


def _pad(image, target, margins, fill, mask_fill):
    left, top, right, bottom = margins
    if isinstance(image, torch.Tensor):  # v1 pads a tensor with one value only
        height, width = image.shape[-2:]
        padded = image.new_tensor(fill).view(3, 1, 1).repeat(1, top + height + bottom, left + width + right)
        padded[:, top : top + height, left : left + width] = image
    else:
        padded = F.pad(image, margins, fill)
    return padded, _mapped(
        target,
        boxes=lambda boxes: boxes + boxes.new_tensor([left, top] * 2),
        masks=lambda masks: F.pad(masks, margins, mask_fill),
    )


def _crop(image, target, top, left, height, width):
    def crop_boxes(boxes):
        moved = boxes - boxes.new_tensor([left, top] * 2)
        return torch.minimum(moved.clamp(min=0), boxes.new_tensor([width, height] * 2))

    window = top, left, height, width
    return F.crop(image, *window), _mapped(target, boxes=crop_boxes, masks=lambda masks: F.crop(masks, *window))


def flip(image, target):
    torch.rand(1)  # v2 draws even when it always flips
    width = F.get_image_size(image)[0]

    def flip_boxes(boxes):
        return torch.stack([width - boxes[:, 2], boxes[:, 1], width - boxes[:, 0], boxes[:, 3]], dim=1)

    return F.hflip(image), _mapped(target, boxes=flip_boxes, masks=F.hflip)


def scale_jitter(image, target, side):
    width, height = F.get_image_size(image)
    factor = side / max(height, width) * (0.1 + torch.rand(1) * 1.9)
    return _resize(image, target, int(height * factor), int(width * factor))


def random_shortest_size(image, target, choices, longest):
    width, height = F.get_image_size(image)
    shortest = choices[int(torch.randint(len(choices), ()))]
    factor = min(shortest / min(height, width), longest / max(height, width))
    return _resize(image, target, int(height * factor), int(width * factor))


def random_resize(image, target, least, most):
    width, height = F.get_image_size(image)
    side, shortest = int(torch.randint(least, most, ())), min(height, width)
    return _resize(image, target, int(side * height / shortest), int(side * width / shortest))


def random_crop(image, target, side, fill, mask_fill):
    width, height = F.get_image_size(image)
    across, down = max(side - width, 0), max(side - height, 0)
    if across or down:
        image, target = _pad(image, target, [across, down, across, down], fill, mask_fill)
    slack = height + 2 * down - side, width + 2 * across - side
    top, left = (int(torch.randint(0, room + 1, ())) if room else 0 for room in slack)
    return _crop(image, target, top, left, side, side)


def random_zoom_out(image, target, fill):
    if torch.rand(1) >= 0.5:
        return image, target
    width, height = F.get_image_size(image)
    factor = 1 + torch.rand(1) * 3
    across, down = int(width * factor) - width, int(height * factor) - height
    shares = torch.rand(2)
    left, top = int(across * shares[0]), int(down * shares[1])
    return _pad(image, target, [left, top, across - left, down - top], fill, 0)


def random_iou_crop(image, target):
    full_width, full_height = F.get_image_size(image)
    boxes = target["boxes"]
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    while (least_overlap := LEAST_OVERLAPS[int(torch.randint(len(LEAST_OVERLAPS), (1,)))]) < 1:
        for _ in range(40):
            shares = 0.3 + 0.7 * torch.rand(2)
            width, height = int(full_width * shares[0]), int(full_height * shares[1])
            if not 0.5 <= width / height <= 2:
                continue
            shares = torch.rand(2)
            left, top = int((full_width - width) * shares[0]), int((full_height - height) * shares[1])
            window = boxes.new_tensor([left, top, left + width, top + height])
            inside = ((centres > window[:2]) & (centres < window[2:])).all(dim=1)
            if inside.any() and box_iou(boxes[inside], window[None]).max() >= least_overlap:
                kept = {name: value[inside] for name, value in target.items()}
                return _crop(image, kept, top, left, height, width)
    return image, target


def drop_empty_boxes(image, target):
    has_area = (target["boxes"][:, 2:] - target["boxes"][:, :2] >= 1).all(dim=1)
    return image, {name: value[has_area] for name, value in target.items()}


def to_float(image, target):
    tensor = image if isinstance(image, torch.Tensor) else F.pil_to_tensor(image)
    return F.convert_image_dtype(tensor, torch.float32), target


def normalize(image, target, mean, std):
    return F.normalize(image, mean, std), target
