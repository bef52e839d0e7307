#pragma once

// What an imported classifier takes.

#include <reelgrad/train/fine_tune.h>

#include "train/src/graph_editor.h"

namespace reelgrad::detail {

/// Makes the graph take floats [N, C, H, W], one image apart from another, and returns [C, H, W]. A signal
/// [C, L] is an image of one row.
Shape take_planes(onnx::Graph& graph, const nn::ImportClassifierOptions& options,
                  std::vector<std::string>& notes);

/// How pixels from 0 to 1 become a graph's input. The lists are empty if the file leaves that open.
struct InputScale {
  std::vector<double> mean, std;
  /// What shows it, or else why nothing does.
  std::string reason;
  bool bgr = false;
};

/// For a graph that `take_planes` has changed. The lists are in the order of its channels.
InputScale find_input_scale(const onnx::Graph& graph, const Shape& image_shape, bool takes_bytes,
                            bool as_version_0_2, const std::filesystem::path& path);

/// Makes a graph that takes blue first take red first.
void take_red_first(onnx::Graph& graph);

bool is_from_ultralytics(const onnx::Graph& graph);

}  // namespace reelgrad::detail
