#include <algorithm>

#include "binding.h"

namespace reelgrad::python {
namespace {

std::vector<Padding1d> padding_per_dimension(const Padding& padding, std::size_t count) {
  std::vector<Padding1d> ends;
  if (const auto* all = std::get_if<int64_t>(&padding)) {
    ends.emplace_back(*all);
  } else if (const auto* word = std::get_if<std::string>(&padding)) {
    ends.push_back(choose("padding", *word, {"valid", "same"}) == 0 ? Padding1d(0) : same_padding);
  } else {
    for (const Sizes& entry : std::get<std::vector<Sizes>>(padding)) {
      const Ints pair = expand_sizes("the padding of a dimension", entry, 2);
      ends.emplace_back(pair[0], pair[1]);
    }
  }
  if (ends.size() == 1) ends.resize(count, Padding1d(ends[0]));
  if (ends.size() != count) {
    throw ArgumentError("padding has " + std::to_string(ends.size()) + " entries for " +
                        std::to_string(count) + " dimensions; each is a number or a pair (before, after)");
  }
  return ends;
}

}  // namespace

std::vector<Tensor> or_undefined(const std::vector<MaybeTensor>& tensors) {
  std::vector<Tensor> result(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) result[i] = or_undefined(tensors[i]);
  return result;
}

std::vector<MaybeTensor> or_none(const std::vector<Tensor>& tensors) {
  std::vector<MaybeTensor> result(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) result[i] = or_none(tensors[i]);
  return result;
}

Ints expand_sizes(const char* name, const Sizes& sizes, std::size_t count) {
  Ints values = sizes.index() == 0 ? Ints{std::get<int64_t>(sizes)} : std::get<Ints>(sizes);
  if (values.size() == 1) values.resize(count, int64_t{values[0]});
  if (values.size() != count) {
    throw ArgumentError(std::string(name) + " has " + std::to_string(values.size()) +
                        " values, but must be a number or have " + std::to_string(count));
  }
  return values;
}

int64_t size_1d(const char* name, const Sizes& sizes) { return expand_sizes(name, sizes, 1)[0]; }

Size2d size_2d(const char* name, const Sizes& sizes) {
  const Ints values = expand_sizes(name, sizes, 2);
  return {values[0], values[1]};
}

Padding1d padding_1d(const Padding& padding) { return padding_per_dimension(padding, 1)[0]; }

Padding2d padding_2d(const Padding& padding) {
  const std::vector<Padding1d> ends = padding_per_dimension(padding, 2);
  return {ends[0], ends[1]};
}

MaxPool2dOptions max_pool_options(const std::optional<Sizes>& stride, const Padding& padding,
                                  const Sizes& dilation, bool ceil_mode) {
  return {.stride = stride ? std::optional(size_2d("stride", *stride)) : std::nullopt,
          .padding = padding_2d(padding),
          .dilation = size_2d("dilation", dilation),
          .ceil_mode = ceil_mode};
}

int choose(const char* name, const std::string& value, std::initializer_list<const char*> choices) {
  const auto* found = std::find(choices.begin(), choices.end(), value);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  std::string message = std::string(name) + " is '" + value + "', but must be one of";
  for (const char* choice : choices) message.append(" '").append(choice).append("'");
  throw ArgumentError(message);
}

}  // namespace reelgrad::python
