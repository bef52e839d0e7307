#include <fmt/ranges.h>

#include "core/src/allocator.h"
#include "train/src/graph_editor.h"
#include "train/src/import_classifier.h"

namespace reelgrad::nn {
namespace {

using detail::onnx::Graph;

void describe_values(const char* role, const std::vector<detail::onnx::ValueInfo>& values,
                     std::vector<std::string>& lines) {
  for (const detail::onnx::ValueInfo& value : values) {
    std::vector<std::string> sizes;
    for (std::size_t d = 0; value.shape && d < value.shape->size(); ++d)
      sizes.push_back(value.size(d) < 0 ? "any" : std::to_string(value.size(d)));
    lines.push_back(fmt::format("{}: {}, {} {}", role, value.name, value.dtype,
                                value.shape ? fmt::format("[{}]", fmt::join(sizes, ", ")) : "of any shape"));
  }
}

std::vector<std::string> describe_contents(const Graph& graph) {
  std::map<std::string, std::int64_t> counts;
  for (const detail::onnx::Node& node : graph.nodes) ++counts[node.type];
  std::vector<std::string> operators;
  operators.reserve(counts.size());
  for (const auto& [name, count] : counts) operators.push_back(fmt::format("{} {}", count, name));
  std::vector<std::string> lines = {fmt::format("ONNX operator set: {}", graph.opset),
                                    "written by: " + graph.producer,
                                    fmt::format("operators: {}", fmt::join(operators, ", "))};
  describe_values("input", graph.inputs, lines);
  describe_values("output", graph.outputs, lines);
  for (const auto& [key, text] : graph.metadata)
    lines.push_back(fmt::format("metadata {}: {:.200}", key, text));
  return lines;
}

std::string describe_parameters(const Graph& graph, const std::filesystem::path& path) try {
  const OnnxModel model(graph);
  std::int64_t count = 0;
  for (const Tensor& parameter : model.parameters()) count += parameter.requires_grad_(false).numel();
  return fmt::format("parameters: {} in {} layers", count, model.layers().size());
} catch (const ArgumentError& error) {
  throw FileError(fmt::format("{}: {}", path.string(), error.what()));
}

}  // namespace

std::vector<std::string> describe_onnx(const std::filesystem::path& path) {
  Graph graph = detail::onnx::read_graph_file(path);
  std::vector<std::string> lines = describe_contents(graph);
  std::int64_t held_bytes = 0;
  for (const auto& entry : graph.initializers)
    held_bytes += entry.second.numel() * element_size(entry.second.dtype());
  const detail::AllocationBudget budget((std::int64_t{128} << 20) + 200 * held_bytes);
  try {
    lines.insert(lines.begin() + 2, describe_parameters(graph, path));
    try {
      const ImportedClassifier imported =
          detail::classifier_of_graph(std::move(graph), path, {.may_leave_open = true});
      lines.emplace_back("as a classifier:");
      for (const std::string& note : imported.notes) lines.push_back("  " + note);
    } catch (const FileError& error) {
      lines.push_back(fmt::format("it is no image classifier: {}", error.what()));
    }
  } catch (const OutOfMemoryError&) {
    lines.emplace_back("it was not tried out, as its nodes ask for far more memory than its weights take");
  }
  return lines;
}

}  // namespace reelgrad::nn
