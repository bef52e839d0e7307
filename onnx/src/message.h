#pragma once

// Reading a Protocol Buffers message field by field. A field of an unexpected wire type is an error.

#include <map>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/src/graph.h"
#include "onnx/src/proto.h"

namespace reelgrad::detail::onnx {

class Message {
 public:
  explicit Message(std::string_view bytes) : reader_(bytes.empty() ? "" : bytes.data(), bytes.size()) {}

  /// The number of the next field, which must then be read or skipped, or 0 at the end.
  std::uint32_t next() { return reader_.next() ? reader_.tag() : 0; }
  void skip() { reader_.skip(); }

  int64_t integer() { return expect(Wire::varint).get_int64(); }
  float number() { return expect(Wire::fixed32).get_float(); }
  std::string_view bytes() {
    const protozero::data_view view = expect(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  // A repeated field comes one value at a time, or packed.

  void append_integers(Integers& list) {
    if (reader_.wire_type() != Wire::length_delimited) return list.push_back(integer());
    for (const int64_t value : reader_.get_packed_int64()) list.push_back(value);
  }
  void append_floats(std::vector<double>& list) {
    if (reader_.wire_type() != Wire::length_delimited) return list.push_back(number());
    for (const float value : reader_.get_packed_float()) list.push_back(value);
  }
  void append_doubles(std::vector<double>& list) {
    if (reader_.wire_type() != Wire::length_delimited)
      return list.push_back(expect(Wire::fixed64).get_double());
    for (const double value : reader_.get_packed_double()) list.push_back(value);
  }

  /// Adds the key and the value that this field holds.
  void append_pair(std::map<std::string, std::string>& pairs) {
    std::string_view key, value;
    Message pair(bytes());
    while (const auto field = pair.next()) {
      if (field == pair_field::key || field == pair_field::value) {
        (field == pair_field::key ? key : value) = pair.bytes();
      } else {
        pair.skip();
      }
    }
    pairs[std::string(key)] = value;
  }

 private:
  using Wire = protozero::pbf_wire_type;

  protozero::pbf_reader& expect(Wire type) {
    if (reader_.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
    return reader_;
  }

  protozero::pbf_reader reader_;
};

}  // namespace reelgrad::detail::onnx
