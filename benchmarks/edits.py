"""Changes to PyTorch 2.6.0's operators, to be found on their own rows. Each maps a path to its new text."""

from pathlib import Path

NATIVE = "aten/src/ATen/native/"
RESIZE_HEADER = f"{NATIVE}cpu/UpSampleKernelAVXAntialias.h"
_INTERLEAVE_THREE_PLANES = """
__attribute__((noinline)) at::Tensor unpack_any(const at::Tensor& image) {
  const int64_t pixels = image.size(1) * image.size(2);
  if (image.size(0) != 3 || !image.is_contiguous() || pixels < 16) return unpack_rgb(image);
  at::Tensor rgba = at::empty({4, image.size(1), image.size(2)}, image.options());
  const uint8_t* planes = image.const_data_ptr<uint8_t>();
  uint8_t* interleaved = rgba.data_ptr<uint8_t>();
  for (int64_t next = 0; next < pixels; next += 16) {
    const int64_t first = std::min(next, pixels - 16);  // the last step may overlap
    const auto load = [&](int plane) { return _mm_loadu_si128((const __m128i*)(planes + plane * pixels + first)); };
    const __m128i red = load(0), green = load(1), blue = load(2), zero = _mm_setzero_si128();
    const __m128i rg_low = _mm_unpacklo_epi8(red, green), rg_high = _mm_unpackhi_epi8(red, green);
    const __m128i b_low = _mm_unpacklo_epi8(blue, zero), b_high = _mm_unpackhi_epi8(blue, zero);
    __m128i* out = (__m128i*)(interleaved + 4 * first);
    _mm_storeu_si128(out, _mm_unpacklo_epi16(rg_low, b_low));
    _mm_storeu_si128(out + 1, _mm_unpackhi_epi16(rg_low, b_low));
    _mm_storeu_si128(out + 2, _mm_unpacklo_epi16(rg_high, b_high));
    _mm_storeu_si128(out + 3, _mm_unpackhi_epi16(rg_high, b_high));
  }
  return rgba;
}
"""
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
    """A real speed-up of the uint8 resize, for three channels in channels_first and nothing else."""
    text = (checkout / RESIZE_HEADER).read_text().replace(": unpack_rgb(input", ": unpack_any(input")
    # The plain loop stays a function of its own, since editing around it can move its time by a few percent.
    text = text.replace("\nat::Tensor unpack_rgb(", "\n__attribute__((noinline)) at::Tensor unpack_rgb(")
    after = text.index("\nvoid pack_rgb(")
    return {RESIZE_HEADER: text[:after] + _INTERLEAVE_THREE_PLANES + text[after:]}


def three_times(checkout: Path, operator: str) -> dict[str, str]:
    file, start, arguments = SLOWED[operator]
    text = (checkout / NATIVE / file).read_text()
    body = text.index("{", text.index(f"\n{start}(")) + 1
    call = f"{start.split()[-1]}({arguments});"
    twice_more = f"\n  static bool inside = false;\n  if (!inside) {{ inside = true; {call} {call} inside = false; }}"
    return {NATIVE + file: text[:body] + twice_more + text[body:]}
