"""A tensor's own strides: whether its order and its view say them, and what becomes of them at another size."""

from runner.model.call import Tensor

CHANNELS_LAST = {(0, 2, 3, 1): "channels_last", (0, 2, 3, 4, 1): "channels_last_3d"}
_GAP_AFTER_A_ROW = 3
# A small view of a huge tensor would have all of that drawn again for each variation.
_MOST_STORED_ELEMENTS, _STORED_FOR_AN_ELEMENT = 2**24, 4
# In elements. An offset that is cut by a multiple of this keeps its alignment.
_ALIGNMENT = 64


def shape_before_the_view(tensor: Tensor) -> list[int]:
    shape = [*tensor.shape]
    if shape and tensor.view == "expanded":
        shape[next((at for at, size in enumerate(shape) if size > 1), 0)] = 1
    elif shape and tensor.view == "sliced":
        shape[-1] *= 2
    elif shape and tensor.view == "cropped":
        shape[-1] += _GAP_AFTER_A_ROW
    return shape


def has_own_strides(tensor: Tensor) -> bool:
    """Whether it takes `as_strided` to make it."""
    if not (tensor.strides and tensor.elements):
        return False
    return tensor.strides != _usual_strides(tensor) or tensor.offset != int(tensor.view == "offset")


def stored_elements(tensor: Tensor) -> int:
    """Of one that has its own strides."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides, strict=True))
    return tensor.offset + last + 1


def is_storage_bounded(tensor: Tensor) -> bool:
    if not has_own_strides(tensor):
        return True
    return stored_elements(tensor) <= max(_MOST_STORED_ELEMENTS, _STORED_FOR_AN_ELEMENT * tensor.elements)


def with_shape(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Its strides keep their order, zeros, gaps and overlaps, as far as the bound on storage allows."""
    if not has_own_strides(tensor):
        return tensor.model_copy(update={"shape": shape, "strides": (), "offset": 0})
    resized = tensor.model_copy(update={"shape": shape, "strides": _strides_for(shape, tensor, narrows_gaps=False)})
    if is_storage_bounded(resized):
        return resized
    offset = min(tensor.offset, _ALIGNMENT + tensor.offset % _ALIGNMENT)
    return resized.model_copy(update={"strides": _strides_for(shape, tensor, narrows_gaps=True), "offset": offset})


def _usual_strides(tensor: Tensor) -> tuple[int, ...]:
    """Those that the code for its order and its view gives."""
    shape = shape_before_the_view(tensor)
    order = tensor.order
    # `contiguous` leaves a tensor as it is where both formats have the same values in the same places.
    is_a_format = order in CHANNELS_LAST and tensor.view != "offset"
    long_dimensions = [at for at in order if shape[at] > 1]
    if not order or (is_a_format and long_dimensions == sorted(long_dimensions)):
        order = tuple(range(len(shape)))
    strides = [0] * len(shape)
    extent = 1
    for at in reversed(order):
        strides[at] = extent
        extent *= shape[at]
    if tensor.view == "sliced":
        strides[-1] *= 2
    elif tensor.view == "expanded":
        strides = [stride if shape[at] == tensor.shape[at] else 0 for at, stride in enumerate(strides)]
    return tuple(strides)


def _strides_for(shape: tuple[int, ...], tensor: Tensor, narrows_gaps: bool) -> tuple[int, ...]:
    """From the innermost dimension outwards, each stride keeps its relation to the extent of those inside it."""
    strides = [0] * len(shape)
    stepping = [at for at, stride in enumerate(tensor.strides) if stride]
    old_extent = new_extent = old_inner = new_inner = 1
    for at in sorted(stepping, key=lambda at: (tensor.strides[at], tensor.shape[at])):
        old = tensor.strides[at]
        factor, rest = divmod(old, old_extent)
        if not factor:  # it overlaps, as a sliding window does
            new = max(1, min(old * new_inner // old_inner, new_extent - 1))
        elif not rest:
            new = new_extent * (min(factor, 2) if narrows_gaps else factor)
        else:
            gap = old - old_extent
            new = new_extent + (min(gap, _GAP_AFTER_A_ROW) if narrows_gaps else gap)
        strides[at] = new
        old_extent = _extent(old_extent, old, tensor.shape[at])
        new_extent = _extent(new_extent, new, max(shape[at], 1))
        old_inner, new_inner = old, new
    return tuple(strides)


def _extent(inner_extent: int, stride: int, size: int) -> int:
    return (size - 1) * stride + max(stride, inner_extent)
