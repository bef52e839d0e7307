#include <algorithm>

#include "binding.h"

namespace reelgrad::python {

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

int choose(const char* name, const std::string& value, std::initializer_list<const char*> choices) {
  const auto* found = std::find(choices.begin(), choices.end(), value);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  std::string message = std::string(name) + " is '" + value + "', but must be one of";
  for (const char* choice : choices) message.append(" '").append(choice).append("'");
  throw ArgumentError(message);
}

}  // namespace reelgrad::python
