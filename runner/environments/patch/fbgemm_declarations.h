// For wheels that lack FBGEMM's headers, where its repository cannot be reached either.
// Only plain functions are declared. Their types are part of their linker names, so a wrong one cannot link.
// A file that needs more of FBGEMM does not compile, and takes the full build.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace fbgemm {

using float16 = std::uint16_t;

bool fbgemmSupportedCPU();
bool is_radix_sort_accelerated_with_openmp();
void Float16ToFloat_simd(const float16*, float*, std::size_t);
void FloatToFloat16_simd(const float*, float16*, std::size_t, bool clip = false);

template <class T>
void transpose_simd(std::int64_t, std::int64_t, const T*, std::int64_t, T*, std::int64_t);

template <class Key, class Value>
std::pair<Key*, Value*> radix_sort_parallel(
    Key*, Value*, Key*, Value*, std::int64_t, std::int64_t, bool may_be_negative = false);

} // namespace fbgemm
