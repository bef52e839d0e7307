// Each formula is one loop over whole vectors of contiguous memory. Strides, broadcasting, other dtypes and
// the tail are dealt with here, once for all of them, by staging such operands in a chunk that stays in L1.

#include "ops/src/pointwise/kernels/elementwise.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "core/src/kernels/copy.h"
#include "ops/src/pointwise/kernels/floats.h"
#include "ops/src/pointwise/kernels/integers.h"

namespace reelgrad::kernels {
namespace {

constexpr int64_t chunk_bytes = 4096;

struct alignas(64) Stage {
  std::byte bytes[chunk_bytes];
};

/// Gives the elements of an input, chunk after chunk, as contiguous memory of the `working` dtype.
class ChunkReader {
 public:
  ChunkReader(const StridedInput& input, const detail::StridedLoop<1>& loop, DType working)
      : data_(static_cast<const std::byte*>(input.data)),
        loop_(loop),
        copy_(block_copier(working, input.dtype)),
        from_size_(element_size(input.dtype)),
        to_size_(element_size(working)),
        in_place_(input.dtype == working || (input.dtype == bool_ && working == uint8)) {}

  /// Elements [begin, begin + count), followed by others up to `padded`.
  const void* read(int64_t begin, int64_t count, int64_t padded) {
    const int64_t step = loop_.step(0);
    if (loop_.shape().size() == 1 && step == 0 && staged_ >= padded) return stage_.bytes;
    if (loop_.shape().size() == 1 && step == 1 && in_place_ && count == padded)
      return data_ + begin * from_size_;
    const std::byte* found = stage_.bytes;
    std::byte* to = stage_.bytes;
    loop_.for_blocks(begin, begin + count, [&](const auto& at, int64_t length, int64_t runs) {
      const std::byte* from = data_ + at[0] * from_size_;
      if (in_place_ && step == 1 && length == padded) {
        found = from;
      } else {
        copy_(to, from, {length, runs, {1, length}, {step, loop_.run_stride(0)}});
        to += runs * length * to_size_;
      }
    });
    if (padded > count) std::memset(to, 0, (padded - count) * to_size_);
    staged_ = count;
    return found;
  }

 private:
  const std::byte* data_;
  const detail::StridedLoop<1>& loop_;
  BlockCopier copy_;
  int64_t from_size_;
  int64_t to_size_;
  bool in_place_;
  int64_t staged_ = 0;
  Stage stage_;
};

void map_chunk(DType dtype, Formula formula, Constants constants, const void* const* inputs, void* output,
               int64_t count) {
  switch (dtype) {
    case DType::float32: return map_floats<float>(formula, constants, inputs, output, count);
    case DType::float64: return map_floats<double>(formula, constants, inputs, output, count);
    case DType::int64: return map_integers<int64_t>(formula, inputs, output, count);
    case DType::int32: return map_integers<std::int32_t>(formula, inputs, output, count);
    case DType::uint8:
    case DType::bool_: return map_integers<std::uint8_t>(formula, inputs, output, count);
  }
}

/// Whether a result computed in the `working` dtype already has the bytes of one in `output`.
bool needs_no_conversion(Formula formula, DType working, DType output) {
  constexpr Formula truths[] = {Formula::equal, Formula::not_equal, Formula::less, Formula::less_or_equal};
  constexpr Formula logic[] = {Formula::bitwise_and, Formula::bitwise_or, Formula::bitwise_xor};
  if (working != uint8 || output != bool_) return working == output;
  return std::ranges::count(truths, formula) + std::ranges::count(logic, formula) > 0;
}

}  // namespace

void elementwise(Formula formula, Constants constants, const Shape& shape,
                 std::span<const StridedInput> inputs, void* output, DType output_dtype) {
  const DType working = inputs[0].dtype == bool_ ? uint8 : inputs[0].dtype;
  const int64_t chunk_size = chunk_bytes / element_size(working);
  const int64_t multiple = is_floating_point(working) ? widest_vector : 1;
  const BlockCopier write = block_copier(output_dtype, working);
  const bool as_computed = needs_no_conversion(formula, working, output_dtype);
  std::optional<detail::StridedLoop<1>> loops[3];
  for (std::size_t i = 0; i < inputs.size(); ++i) loops[i].emplace(shape, std::array{inputs[i].strides});
  const int64_t grain = detail::elements_per_task * (working == uint8 ? 4 : 1);
  detail::parallel_ranges(shape.numel(), grain, [&](int64_t begin, int64_t end) {
    // Spare readers rather than optional ones, whose stages the compiler would fill with zeros for each task.
    const auto reader = [&](std::size_t i) {
      return i < inputs.size() ? ChunkReader(inputs[i], *loops[i], working)
                               : ChunkReader(inputs[0], *loops[0], working);
    };
    ChunkReader readers[3] = {reader(0), reader(1), reader(2)};
    Stage results;
    while (begin < end) {
      const int64_t left = end - begin;
      const int64_t count = left < multiple ? left : std::min(chunk_size, left / multiple * multiple);
      const int64_t padded = std::max(count, multiple);
      const void* from[3] = {};
      for (std::size_t i = 0; i < 3; ++i)
        from[i] = i < inputs.size() ? readers[i].read(begin, count, padded) : from[0];
      void* to = static_cast<std::byte*>(output) + begin * element_size(output_dtype);
      const bool direct = as_computed && count == padded;
      map_chunk(working, formula, constants, from, direct ? to : results.bytes, padded);
      if (!direct) write(to, results.bytes, {count});
      begin += count;
    }
  });
}

}  // namespace reelgrad::kernels
