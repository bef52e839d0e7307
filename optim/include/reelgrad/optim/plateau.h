#pragma once

#include <reelgrad/optim/optimizer.h>

namespace reelgrad::optim {

/// Whether a lower or a higher metric is better.
enum class PlateauMode : std::uint8_t { min, max };
/// Whether the threshold is a share of the best metric, or a difference.
enum class ThresholdMode : std::uint8_t { rel, abs };

struct ReduceLROnPlateauOptions {
  PlateauMode mode = PlateauMode::min;
  double factor = 0.1;
  /// How many steps without improvement are borne.
  std::int64_t patience = 10;
  /// The least change that counts as an improvement.
  double threshold = 1e-4;
  ThresholdMode threshold_mode = ThresholdMode::rel;
  /// How many steps after a reduction are not counted.
  std::int64_t cooldown = 0;
  double min_lr = 0;
  /// A smaller reduction than this is left out.
  double eps = 1e-8;

  /// Throws for values that make no sense.
  void check() const;
};

struct PlateauState {
  double best;
  std::int64_t num_bad_epochs = 0;
  std::int64_t cooldown_counter = 0;
};

/// Notes one more metric in `state`, and says whether the rate should fall now.
bool reaches_plateau(PlateauState& state, double metric, const ReduceLROnPlateauOptions& options);
/// What a rate falls to.
double reduced_lr(double lr, const ReduceLROnPlateauOptions& options);

/// Lowers the rate of each group once a metric, such as the validation loss, has stopped improving.
/// The optimiser must outlive it and stay where it is.
class ReduceLROnPlateau {
 public:
  explicit ReduceLROnPlateau(Optimizer& optimizer, const ReduceLROnPlateauOptions& options = {});

  /// Call it after each validation.
  void step(double metric);

  /// The best metric and the counts. The rates are in the optimiser's state.
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  Optimizer* optimizer_;
  ReduceLROnPlateauOptions options_;
  PlateauState state_;
};

}  // namespace reelgrad::optim
