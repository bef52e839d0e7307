#pragma once

#include <reelgrad/autograd/gradcheck.h>

#include <map>

#include "core/src/random_stream.h"

namespace reelgrad::detail {

/// One or more tensors, flattened and joined.
using Values = std::vector<double>;

/// Terms with a weight of 0 are left out, even infinite ones.
double weighted_sum(const Values& weights, const Values& values);
/// Of either sign and from 0.5 to 1.5 times `scale`, so that no element is too small to matter.
Values random_direction(std::size_t size, RandomStream stream, double scale = 1);
Tensor shaped_like(const Tensor& other, const double* values);

/// A slope from the tape that differences contradict.
struct Dispute {
  double analytic, numerical, step;
  double clarity;  // how many times their gap is the doubt in `numerical`
};

/// The slopes of what `read` gives as `input` moves along a `direction` of about unit length. Long steps
/// cross kinks and curves, and short ones drown in rounding, so it has a ladder of them, each taken when
/// first needed.
class Differences {
 public:
  /// `precision` is the machine epsilon of the function's arithmetic.
  Differences(Tensor input, Values direction, std::function<Values()> read, double precision,
              const autograd::GradcheckOptions& options);

  double slope(std::size_t reading, double step) {
    return (at(step, reading) - at(-step, reading)) / (2 * step);
  }
  /// Nothing if `analytic` may be right. `size` is that of the gradient that it is a part of.
  std::optional<Dispute> dispute(std::size_t reading, double analytic, double size);
  /// Moves the input for good: off any kink that it is on, but not far.
  void nudge() { move(scale_ / reach_ / 1000); }

 private:
  void move(double distance);
  double at(double distance, std::size_t reading);
  double rounding(std::size_t reading, double step);
  std::pair<double, double> surest_step_and_doubt(std::size_t reading);

  Tensor input_;
  Values centre_, direction_;
  std::function<Values()> read_;
  double precision_, rtol_;
  std::optional<double> atol_;
  double scale_ = 0, reach_ = 0;  // the size of the input's elements, and of the direction's
  double shortest_, usual_, longest_;
  std::map<double, Values> readings_;  // by distance
};

}  // namespace reelgrad::detail
