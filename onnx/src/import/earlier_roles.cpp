#include <algorithm>

#include "onnx/src/import/roles.h"

namespace reelgrad::detail::onnx {

void find_roles_as_version_0_2(Graph& graph, Constants& constants) {
  graph.roles.clear();
  const bool has_weights = has_float_initializers(graph);
  std::unordered_set<Name> learned;  // values that a parameter has gone into
  for (Node& node : graph.nodes) {
    if (constants.contains(node.outputs[0])) continue;
    const bool follows_parameter =
        std::ranges::any_of(node.inputs, [&](const Name& input) { return learned.contains(input); });
    bool learns = follows_parameter;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!constants.contains(node.inputs[i])) continue;
      const Name origin = constants.origin_of(node.inputs[i]);
      if (!is_floating_point(constants.at(origin).dtype())) continue;
      const bool is_stored = graph.initializers.contains(origin),
                 has_several = constants.at(origin).numel() > 1;
      const bool may_train =
          (is_stored || !has_weights || node.is_one_of({"Conv", "ConvTranspose", "Gemm"})) &&
          !is_made_up_for_instance_norm(node, origin, constants);
      const bool scales_or_shifts = follows_parameter && node.is_one_of({"Add", "Mul", "Concat"}) &&
                                    (has_several || is_added_bias(node, i, constants));
      if (node.type == "BatchNormalization" && i >= 3) {
        constants.make_statistic(node.inputs[i]);
      } else if (may_train && (is_weight_input(node, i) || scales_or_shifts)) {
        learns = learns || !graph.roles.contains(origin);
        constants.give_role(origin, Role::parameter);
      } else if (node.is_one_of({"Add", "Sub", "Mul", "Div"}) && has_several && is_stored) {
        constants.give_role(origin, Role::buffer);
      }
    }
    if (learns) learned.insert(node.outputs.begin(), node.outputs.end());
  }
}

}  // namespace reelgrad::detail::onnx
