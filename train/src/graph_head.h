#pragma once

// Finding and changing the end of an imported classifier's graph.

#include <optional>
#include <string>

#include "train/src/graph_editor.h"

namespace reelgrad::detail {

/// A value that describes each image: [N, F], or maps or tokens, which are then averaged.
struct GraphFeatures {
  onnx::Name value;
  bool channels_last = false;

  /// [N, F], from the value's tensor.
  Tensor pooled(const Tensor& values) const;
  /// Adds nodes that do the same, and makes their result the graph's output.
  void end_graph(onnx::Graph& graph, const Tensor& example) const;
};

struct GraphHead {
  GraphFeatures features;
  /// The Gemm, MatMul or Conv, and what it makes.
  std::string type;
  onnx::Name product;
  /// Initializers. The bias may be empty.
  onnx::Name weight;
  onnx::Name bias = {};
  onnx::Name logits = {};
  /// The operator after the logits, such as Softmax, if there is one.
  std::string closing = {};
};

/// The last layer of a network that gives a row for each pixel.
struct PixelHead {
  /// The Conv or ConvTranspose.
  onnx::Node layer;
  std::int64_t channels = 0;
  /// What follows from it, up to any closing operator, the last first.
  onnx::Names logits = {};
  std::string closing = {};
};

/// With `is_certain`, the graph is known to end in a head, which may have arithmetic after it.
std::optional<GraphHead> find_head(const onnx::Graph& graph, const onnx::Name& output, bool is_certain);
std::optional<PixelHead> find_pixel_head(const onnx::Graph& graph, const onnx::Name& output);
/// Whether the value is put together from pieces, or picked from them, as a detector's list of boxes is.
bool is_list_of_findings(const onnx::Graph& graph, const onnx::Name& value);
/// The operator that makes the first output probabilities or a ranking, or an empty string.
std::string closing_operator(const onnx::Graph& graph);
/// Of a graph with no head.
GraphFeatures output_features(const onnx::Graph& graph);

/// Makes `value`, as rows of `width`, the only output.
void end_with_rows(onnx::Graph& graph, const onnx::Name& value, std::int64_t rank, std::int64_t width);
/// Adds a new, random linear layer to the output [N, features].
void append_head(onnx::Graph& graph, std::int64_t classes, const onnx::Name& weight, const onnx::Name& bias);
/// Makes `value`, resized to the image, the only output.
void end_with_maps(onnx::Graph& graph, const onnx::Name& value);
/// Ends the graph with a new, random layer of the same kind in the head's place.
void replace_pixel_head(onnx::Graph& graph, PixelHead head, std::int64_t classes);

}  // namespace reelgrad::detail
