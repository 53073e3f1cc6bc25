"""Changes to PyTorch 2.6.0's operators, to be found on their own rows. Each maps a path to its new text."""

from pathlib import Path

NATIVE = "aten/src/ATen/native/"
RESIZE_HEADER = f"{NATIVE}cpu/UpSampleKernelAVXAntialias.h"
_INTERLEAVE = """
__attribute__((noipa)) void interleave(const uint8_t* planes, int64_t pixels, bool has_alpha, uint8_t* rgba) {
  for (int64_t next = 0; next < pixels; next += 16) {
    const int64_t first = next < pixels - 16 ? next : pixels - 16;  // the last step may overlap
    const __m128i red = _mm_loadu_si128((const __m128i*)(planes + first));
    const __m128i green = _mm_loadu_si128((const __m128i*)(planes + pixels + first));
    const __m128i blue = _mm_loadu_si128((const __m128i*)(planes + 2 * pixels + first));
    const __m128i alpha = has_alpha ? _mm_loadu_si128((const __m128i*)(planes + 3 * pixels + first)) : __m128i{};
    const __m128i rg_low = _mm_unpacklo_epi8(red, green), rg_high = _mm_unpackhi_epi8(red, green);
    const __m128i ba_low = _mm_unpacklo_epi8(blue, alpha), ba_high = _mm_unpackhi_epi8(blue, alpha);
    __m128i* out = (__m128i*)(rgba + 4 * first);
    _mm_storeu_si128(out, _mm_unpacklo_epi16(rg_low, ba_low));
    _mm_storeu_si128(out + 1, _mm_unpackhi_epi16(rg_low, ba_low));
    _mm_storeu_si128(out + 2, _mm_unpacklo_epi16(rg_high, ba_high));
    _mm_storeu_si128(out + 3, _mm_unpackhi_epi16(rg_high, ba_high));
  }
}
"""
_WHERE_PLANAR = """
  if (num_channels >= 3 && stride_i == 1 && stride_j == num_pixels && num_pixels >= 16)
    interleave(packed, num_pixels, num_channels == 4, unpacked);
  else"""
# From each operator to its file, the start of its function, and a call of that function.
SLOWED = {
    "pixel_shuffle": ("cpu/PixelShuffleKernel.cpp", "void pixel_shuffle_kernel_impl", "output, input, upscale_factor"),
    "cross": ("cpu/CrossKernel.cpp", "static void cross_kernel_impl", "result, a, b, dim"),
    "unique": ("Unique.cpp", "_unique2_cpu", "self, sorted, return_inverse, return_counts"),
    "roll": ("TensorTransformations.cpp", "Tensor roll", "self, shifts, dims"),
    # A template that the wheel does not export, and that other files call.
    "mv": ("BlasKernel.cpp", "void gemv", "trans, m, n, alpha, a, lda, x, incx, beta, y, incy"),
}
OPERATORS = """
name: Operators
axes:
  op: [pixel_shuffle, cross, unique, roll, mv, channel_shuffle]
setup: |
  image, points, matrix = torch.rand(1, 16, 64, 64), torch.rand(20000, 3), torch.rand(300, 300)
  labels = torch.randint(100, (5000,))
  function, arguments = getattr(torch, op), {
      "pixel_shuffle": (image, 2), "cross": (points, points.flip(0), 1), "unique": (labels,),
      "roll": (image, 3, 1), "mv": (matrix, matrix[0]), "channel_shuffle": (image, 4),
  }[op]
stmt: function(*arguments)
"""
# For a release whose source is not at hand. It needs only the wheel's headers, and contiguous input.
CHANNEL_SHUFFLE = """#include <ATen/core/TensorBase.h>
#include <ATen/native/cpu/ChannelShuffleKernel.h>
#include <cstring>

namespace at::native {
static void shuffle_planes(TensorBase& output, const TensorBase& input, int64_t groups) {
  const int64_t channels = input.size(1), bytes = input.stride(1) * input.element_size();
  for (int pass = 0; pass < PASSES; ++pass)
    for (int64_t plane = 0; plane < input.size(0) * channels; ++plane) {
      const int64_t c = plane % channels, from = plane - c + c % groups * (channels / groups) + c / groups;
      std::memcpy((char*)output.data_ptr() + plane * bytes, (const char*)input.const_data_ptr() + from * bytes, bytes);
    }
}
REGISTER_DISPATCH(channel_shuffle_kernel, &shuffle_planes)
}
"""


def faster_resize(checkout: Path) -> dict[str, str]:
    """A real speed-up of the uint8 resize, for channels_first and nothing else."""
    text = (checkout / RESIZE_HEADER).read_text()
    function = text.index("\nat::Tensor unpack_rgb(")
    loop = text.index("\n  for (", function)
    return {RESIZE_HEADER: text[:function] + _INTERLEAVE + text[function:loop] + _WHERE_PLANAR + text[loop:]}


def three_times(checkout: Path, operator: str, condition: str = "true") -> dict[str, str]:
    file, start, arguments = SLOWED[operator]
    text = (checkout / NATIVE / file).read_text()
    body = text.index("{", text.index(f"\n{start}(")) + 1
    call = f"({start.split()[-1]})({arguments});"  # the parentheses keep at::roll out of the look-up
    again = f"inside = true; {call} {call} inside = false;"
    twice_more = f"\n  static bool inside = false;\n  if (!inside && {condition}) {{\n    {again}\n  }}"
    return {NATIVE + file: text[:body] + twice_more + text[body:]}


def slower_when_large(checkout: Path) -> dict[str, str]:
    return three_times(checkout, "pixel_shuffle", "input.numel() > 600000")


def wrong_with_an_offset(checkout: Path) -> dict[str, str]:
    pointer = "a.const_data_ptr<scalar_t>()"
    return _replaced(checkout, f"{NATIVE}cpu/CrossKernel.cpp", pointer, f"{pointer} - a.storage_offset()")


def imprecise_near_zero(checkout: Path) -> dict[str, str]:
    """`softsign` in a form that cancels. In float32 that shows only for tiny values."""
    careless = "(input / (input.abs() + 1) + 1) - 1"
    return _replaced(checkout, "torch/nn/functional.py", "input / (input.abs() + 1)", careless)


def _replaced(checkout: Path, path: str, old: str, new: str) -> dict[str, str]:
    before, after = (checkout / path).read_text().split(old)
    return {path: before + new + after}
