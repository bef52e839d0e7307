#pragma once

// The numbers that onnx.proto gives to fields and to element types.

#include <array>
#include <cstdint>

#include "io/src/encoding.h"

namespace reelgrad::detail::onnx {

// clang-format off
namespace model_field { enum { ir_version = 1, producer = 2, producer_version = 3, graph = 7, opset = 8, metadata = 14 }; }
namespace opset_field { enum { domain = 1, version = 2 }; }
namespace pair_field { enum { key = 1, value = 2 }; }
namespace graph_field { enum { node = 1, name = 2, initializer = 5, input = 11, output = 12, value_info = 13,
                               sparse_initializer = 15, metadata = 16 }; }
namespace node_field { enum { input = 1, output = 2, name = 3, op_type = 4, attribute = 5, domain = 7 }; }
namespace attribute_field { enum { name = 1, number = 2, integer = 3, text = 4, tensor = 5, graph = 6, numbers = 7, integers = 8, type = 20 }; }
namespace attribute_type { enum { number = 1, integer = 2, text = 3, tensor = 4, graph = 5, numbers = 6, integers = 7 }; }
namespace tensor_field { enum { dims = 1, data_type = 2, floats = 4, int32s = 5, int64s = 7, name = 8, raw_data = 9,
                                doubles = 10, uint64s = 11, external_data = 13, data_location = 14 }; }
namespace value_field { enum { name = 1, type = 2, metadata = 4 }; }
namespace type_field { enum { tensor = 1 }; }
namespace tensor_type_field { enum { element = 1, shape = 2 }; }
namespace shape_field { enum { dim = 1 }; }
namespace dim_field { enum { value = 1, param = 2 }; }
// clang-format on

/// In the metadata of a graph whose roles are a list: names, each with a zero byte after it.
inline constexpr const char* parameters_key = "reelgrad.parameters";
inline constexpr const char* buffers_key = "reelgrad.buffers";

/// Protocol Buffers' limit.
inline constexpr std::int64_t largest_file_bytes = INT32_MAX;

struct ElementType {
  std::int64_t code;
  DType dtype;
  Encoding encoding;
};

/// The first with each dtype is the one that is written.
inline constexpr std::array<ElementType, 13> element_types = {{
    {1, float32, {Encoding::ieee_float, 4}},
    {11, float64, {Encoding::ieee_float, 8}},
    {7, int64, {Encoding::signed_integer, 8}},
    {6, int32, {Encoding::signed_integer, 4}},
    {2, uint8, {Encoding::unsigned_integer, 1}},
    {9, bool_, {Encoding::unsigned_integer, 1}},
    {10, float32, {Encoding::ieee_float, 2}},
    {16, float32, {Encoding::brain_float, 2}},
    {3, int32, {Encoding::signed_integer, 1}},
    {5, int32, {Encoding::signed_integer, 2}},
    {4, int32, {Encoding::unsigned_integer, 2}},
    {12, int64, {Encoding::unsigned_integer, 4}},
    {13, int64, {Encoding::unsigned_integer, 8}},
}};

/// Throws for a code that is not listed.
const ElementType& element_type(std::int64_t code);

}  // namespace reelgrad::detail::onnx
