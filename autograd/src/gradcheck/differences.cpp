#include "autograd/src/gradcheck/differences.h"

#include <algorithm>
#include <cmath>

#include "core/src/tensor_impl.h"

namespace reelgrad::detail {

/// Between neighbouring steps. They are powers of two, so that adding one seldom rounds.
constexpr double step_ratio = 8;

double weighted_sum(const Values& weights, const Values& values) {
  long double sum = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) sum += weights[i] == 0 ? 0 : weights[i] * values.at(i);
  return static_cast<double>(sum);
}

Values random_direction(std::size_t size, RandomStream stream, double scale) {
  Values values(size);
  for (std::size_t i = 0; i < size; ++i) {
    const double uniform = 2 * stream.uniform(i) - 1;
    values[i] = scale * (uniform + std::copysign(0.5, uniform));
  }
  return values;
}

Tensor shaped_like(const Tensor& other, const double* values) {
  return raw_copy(from_blob(const_cast<double*>(values), other.shape()), other.dtype());
}

Differences::Differences(Tensor input, Values direction, std::function<Values()> read, double precision,
                         const autograd::GradcheckOptions& options)
    : input_(std::move(input)),
      centre_(input_.to_vector<double>()),
      direction_(std::move(direction)),
      read_(std::move(read)),
      precision_(precision),
      rtol_(options.rtol),
      atol_(options.atol) {
  double least = INFINITY;  // of the elements that move, zeros aside
  for (std::size_t i = 0; i < centre_.size(); ++i) {
    reach_ = std::max(reach_, std::abs(direction_[i]));
    if (!std::isnormal(centre_[i])) continue;
    scale_ += std::abs(centre_[i]) / centre_.size();
    if (direction_[i] != 0) least = std::min(least, std::abs(centre_[i]));
  }
  scale_ = scale_ == 0 ? 1 : std::isinf(least) ? scale_ : std::max(scale_, least);
  least = std::clamp(least, 1e-6 * scale_, scale_);
  const auto rung = [&](double step) {
    return options.eps.value_or(std::pow(step_ratio, std::round(std::log(step) / std::log(step_ratio))));
  };
  shortest_ =
      rung(std::max(std::sqrt(precision) / 8 * std::min(least, 1.0), 256 * precision * least) / reach_);
  longest_ = rung(std::max(scale_, 1.0) / 16 / reach_);
  usual_ = rung(std::max(std::cbrt(precision), 256 * precision / reach_) * scale_);
}

void Differences::move(double distance) {
  Values moved = centre_;
  for (std::size_t i = 0; i < moved.size() && distance != 0; ++i) moved[i] += distance * direction_[i];
  copy_into(input_, from_blob(moved.data(), input_.shape()));
}

double Differences::at(double distance, std::size_t reading) {
  const auto [entry, is_new] = readings_.try_emplace(distance);
  if (is_new) {
    move(distance);
    try {
      entry->second = read_();
    } catch (const std::exception&) {
      if (std::abs(distance) <= usual_) throw;  // a longer step may leave the function's domain
    }
    move(0);
  }
  return reading < entry->second.size() ? entry->second[reading] : NAN;
}

/// What rounding the reading and the input does to a slope, at the least.
double Differences::rounding(std::size_t reading, double step) {
  return precision_ * (std::abs(at(step, reading)) + std::abs(slope(reading, step)) * scale_ / reach_) / step;
}

std::pair<double, double> Differences::surest_step_and_doubt(std::size_t reading) {
  const auto is_flat = [&](double step) {
    return at(step, reading) == at(0, reading) && at(-step, reading) == at(0, reading);
  };
  double surest = usual_, least_doubt = INFINITY, roughness = 0;
  for (double step = shortest_ / step_ratio / step_ratio; step <= longest_;) {
    // Third and fourth differences vanish on a smooth curve, which leaves kinks and noise. What shorter steps
    // have shown of those is in this one too.
    const auto f = [&](int steps) { return at(steps * step, reading) - at(0, reading); };
    roughness = std::max({roughness, std::abs(f(2) - f(-2) - 2 * (f(1) - f(-1))),
                          std::abs(f(2) + f(-2) - 4 * (f(1) + f(-1)))});
    // A reading may stand still only because the step is rounded away.
    if (step >= shortest_ && (!is_flat(step) || is_flat(std::clamp(scale_ / reach_ / 64, step, longest_)))) {
      const double drift = std::abs(slope(reading, step) - slope(reading, step / step_ratio));
      const double doubt = 2 * (roughness / step + drift + rounding(reading, step));
      if (step > usual_ && doubt > 4 * least_doubt) break;  // from farther off, any curve looks flat
      if (doubt < least_doubt) surest = step, least_doubt = doubt;
    }
    step *= step_ratio;
  }
  return {surest, least_doubt};
}

std::optional<Dispute> Differences::dispute(std::size_t reading, double analytic, double size) {
  const double atol =
      atol_.value_or(std::max(std::sqrt(precision_) / 4 * std::min(size, 1.0), 16 * precision_ * size));
  const auto gap = [&](double step) { return std::abs(analytic - slope(reading, step)); };
  const auto agrees = [&](double step, double allowance) {
    return std::isfinite(gap(step)) && gap(step) <= atol + rtol_ * std::abs(slope(reading, step)) + allowance;
  };
  const auto confirms = [&](double step) { return agrees(step, -rounding(reading, step)); };
  if (confirms(usual_) || (gap(usual_) == 0 && gap(longest_) == 0)) return std::nullopt;
  for (double step = usual_; (step /= step_ratio) >= shortest_;) {
    if (confirms(step)) return std::nullopt;
  }
  for (double step = usual_; (step *= step_ratio) < longest_;) {  // one long step may agree by chance
    if (confirms(step) && confirms(step * step_ratio)) return std::nullopt;
  }
  const auto [step, doubt] = surest_step_and_doubt(reading);
  if (agrees(step, atol_ || std::isinf(doubt) ? 0 : doubt)) return std::nullopt;
  return Dispute{analytic, slope(reading, step), step,
                 std::isfinite(gap(step)) ? gap(step) / doubt : INFINITY};
}

}  // namespace reelgrad::detail
