#include "ops/src/fusion/selection.h"

#include <algorithm>

#include "core/src/op_timer.h"

namespace reelgrad::detail {
namespace {

struct WaitingSelection final : WaitingKernel {
  explicit WaitingSelection(Selection chosen) : selection(std::move(chosen)) {}
  void run(const kernels::Output& out) const override { selection.write("channel gather", out); }

  Selection selection;
};

/// Adds `pick` of `from` to `to`. `places` has the place in `to` of each part that it has taken so far.
kernels::Pick carry_over(const Selection& from, kernels::Pick pick, Selection& to, std::vector<int>& places) {
  if (pick.input < 0) return pick;
  places.resize(from.parts.size(), -1);
  int& place = places[pick.input];
  if (place < 0) place = static_cast<int>(to.parts.size()), to.parts.push_back(from.parts[pick.input]);
  return {place, pick.channel};
}

}  // namespace

void Selection::append(Values values, std::span<const int64_t> channels) {
  bool is_composed = false;
  if (values.source && !values.has_transform()) {
    values.source->with_kernel([&](const WaitingKernel& kernel) {
      const auto* waiting = dynamic_cast<const WaitingSelection*>(&kernel);
      is_composed = waiting != nullptr;
      std::vector<int> places;
      for (std::size_t i = 0; is_composed && i < channels.size(); ++i)
        picks.push_back(carry_over(waiting->selection, waiting->selection.picks[channels[i]], *this, places));
    });
  }
  if (is_composed) return;
  if (values.source) values.source->images();  // so that nothing waits in a chain
  for (const int64_t channel : channels) picks.push_back({static_cast<int>(parts.size()), channel});
  parts.push_back(std::move(values));
}

bool Selection::fill_from(const Selection& other) {
  if (!std::ranges::equal(picks, other.picks,
                          [](kernels::Pick a, kernels::Pick b) { return a.input < 0 || b.input < 0; }))
    return false;
  std::vector<int> places;
  for (std::size_t c = 0; c < picks.size(); ++c) {
    if (picks[c].input < 0) picks[c] = carry_over(other, other.picks[c], *this, places);
  }
  return true;
}

void Selection::write(std::string_view op, const kernels::Output& out) const {
  std::vector<kernels::Input> inputs(parts.size());
  std::ranges::transform(parts, inputs.begin(), &Values::input);
  const kernels::ChannelLayout& layout = out.to.layout;
  const OpTimer timer(op, Shape{layout.batch, layout.channels, layout.plane}, {},
                      {.bytes = 2.0 * layout.size() * sizeof(float)});
  kernels::gather_channels(inputs, picks, out);
}

std::shared_ptr<Blocks> Selection::blocks(int64_t batch, int64_t plane) const {
  const kernels::ChannelLayout layout = {batch, std::ssize(picks), plane};
  auto result = std::make_shared<Blocks>(layout, std::make_unique<WaitingSelection>(*this));
  int64_t held = 0;
  for (const Values& part : parts) held += part.size_held();
  const bool has_plain_part = std::ranges::any_of(parts, [](const Values& part) { return !part.source; });
  if (has_plain_part || !may_wait(held, layout.size())) result->images();
  return result;
}

}  // namespace reelgrad::detail
