#include "ops/src/fusion/values.h"

#include <numeric>

#include "autograd/src/trace.h"
#include "core/src/isa_scope.h"
#include "core/src/op_timer.h"
#include "ops/src/fusion/selection.h"

namespace reelgrad::detail {
namespace {

int64_t channel_dim(int64_t dims, ChannelAxis axis) { return axis == ChannelAxis::second ? 1 : dims - 1; }

/// Whether the elements follow each other as [N, C, plane], or with `channels_last` as [N, plane, C].
bool lies_as(const TensorImpl& tensor, ChannelAxis axis, bool channels_last) {
  const int64_t channels = channel_dim(tensor.shape.size(), axis);
  int64_t stride = 1;
  bool fits = true;
  const auto next = [&](int64_t d) {
    fits &= tensor.shape[d] == 1 || tensor.strides[d] == stride;
    stride *= tensor.shape[d];
  };
  if (channels_last) next(channels);
  for (int64_t d = tensor.shape.size() - 1; d > 0; --d) {
    if (d != channels) next(d);
  }
  if (!channels_last) next(channels);
  next(0);
  return fits;
}

/// Whether each plane is one value, broadcast.
bool has_flat_planes(const Tensor& tensor, ChannelAxis axis) {
  for (int64_t d = 1; d < tensor.dim(); ++d) {
    if (d != channel_dim(tensor.dim(), axis) && tensor.shape()[d] > 1 && tensor.strides()[d] != 0)
      return false;
  }
  return layout_of(tensor.shape(), axis).plane > 1;
}

bool needs_conversion(const kernels::ChannelLayout& layout) {
  return layout.channels > 1 && layout.plane > 1;
}

/// A row of the profile for a conversion that a kernel does on its way, and so in that kernel's time.
void count_conversion(std::string_view direction, const Shape& shape, const kernels::ChannelLayout& layout) {
  if (needs_conversion(layout)) const OpTimer row(direction, shape);
}

kernels::Images plain_images(const kernels::ChannelLayout& layout, const float* data, bool channels_last) {
  return {layout, nullptr, const_cast<float*>(data), channels_last || !needs_conversion(layout)};
}

/// For profiles, such as "batch_norm+add+activation".
std::string name_of(const Values& values) {
  if (!OpTimer::profiling()) return {};
  if (values.maps && !values.maps->gain.empty()) return "batch_norm input gradient";
  std::string text;
  for (const auto& [is_present, part] : {std::pair{values.maps != nullptr, "batch_norm"},
                                         {values.addend != nullptr, "add"},
                                         {static_cast<bool>(values.activation), "activation"},
                                         {values.scales != nullptr, "mul"}}) {
    if (is_present) text.append(text.empty() ? "" : "+").append(part);
  }
  return text;
}

double bytes_moved(const Values& values) {
  return (values.addend ? 3.0 : 2.0) * values.source->layout.size() * sizeof(float);
}

void add_gradients(Tensor& sum, Tensor term);

struct PendingLanes final : PendingValue {
  PendingLanes(const Shape& sizes, Values parts, bool last)
      : PendingValue(sizes), values(std::move(parts)), channels_last(last) {}

  const kernels::ChannelLayout& layout() const { return values.source->layout; }

  /// A waiting kernel whose own results nobody else can ask for does all the work.
  bool run_into(const kernels::Images& to, bool last_use) const {
    return last_use && values.source.use_count() == 1 &&
           values.source->with_kernel(
               [&](const WaitingKernel& kernel) { kernel.run({.transform = values.transform(), .to = to}); });
  }

  void write(float* to, bool last_use) const override {
    const IsaScope as_at_the_call(values.source->isa);
    const OpTimer timer(needs_conversion(layout()) ? "conversion to planes" : "copy", shape, {},
                        {.bytes = bytes_moved(values)});
    const kernels::Images images = plain_images(layout(), to, channels_last);
    if (!run_into(images, last_use)) kernels::transfer(values.input(), {.to = images});
  }

  /// The same values with no transform.
  std::shared_ptr<const PendingValue> written(bool last_use) const {
    std::shared_ptr<Blocks> blocks = last_use ? values.spare() : nullptr;
    if (!blocks) blocks = std::make_shared<Blocks>(layout());
    if (!run_into(blocks->images(), last_use)) {
      const kernels::Input input = values.input();
      const OpTimer timer(name_of(values), shape, {}, {.bytes = bytes_moved(values)});
      kernels::transfer(input, {.to = blocks->images()});
    }
    return std::make_shared<PendingLanes>(shape, Values{std::move(blocks)}, channels_last);
  }

  GradientAdder gradient_adder() const override { return add_gradients; }

  Values values;
  bool channels_last;  // how the plain memory lies
};

/// Null unless the tensor's storage is pending in the lanes of the active instruction set.
std::shared_ptr<const PendingLanes> lanes_behind(const Tensor& tensor) {
  auto value = pending_value(*impl(tensor).storage);
  if (!value || value->gradient_adder() != add_gradients || tensor.dim() < 2 || tensor.numel() == 0 ||
      !is_fusing())
    return nullptr;
  auto lanes = std::static_pointer_cast<const PendingLanes>(std::move(value));
  return lanes->values.source->isa == active_isa() ? lanes : nullptr;
}

bool shows_all_of(const PendingLanes& lanes, const Tensor& tensor, ChannelAxis axis) {
  return layout_of(tensor.shape(), axis) == lanes.layout() &&
         lies_as(impl(tensor), axis, lanes.channels_last);
}

/// For a view [N, some dimensions, the dimensions of a plane] that keeps the images and pixels of planes, the
/// channels that the middle ones run through. Otherwise none.
std::vector<int64_t> channels_shown(const PendingLanes& lanes, const Tensor& view) {
  const auto [batch, channels, plane] = lanes.layout();
  const TensorImpl& self = impl(view);
  const int64_t first = self.offset / element_size(float32);
  int64_t end = view.dim(), pixels = 1;
  for (; end > 1 && pixels < plane && (self.shape[end - 1] == 1 || self.strides[end - 1] == pixels); --end)
    pixels *= self.shape[end - 1];
  if (lanes.channels_last || pixels != plane || first % plane != 0 || self.shape[0] != batch ||
      (batch > 1 && self.strides[0] != channels * plane))
    return {};
  std::vector<int64_t> shown = {first / plane};
  for (int64_t d = end - 1; d > 0; --d) {
    if (self.shape[d] > 1 && self.strides[d] % plane != 0) return {};
    const int64_t inner = std::ssize(shown), step = self.strides[d] / plane;
    for (int64_t i = inner; i < inner * self.shape[d]; ++i) shown.push_back(shown[i - inner] + step);
  }
  return std::ranges::max(shown) < channels ? shown : std::vector<int64_t>();
}

/// The same for a view whose channels are its second dimension.
std::vector<int64_t> channels_shown(const PendingLanes& lanes, const Tensor& view, ChannelAxis axis) {
  const bool has_its_planes =
      axis == ChannelAxis::second && layout_of(view.shape()).plane == lanes.layout().plane;
  return has_its_planes ? channels_shown(lanes, view) : std::vector<int64_t>();
}

enum class Need : std::uint8_t { description, readable, written };

/// The values of the whole storage, which is then left in the form that was needed. None if another thread
/// has written its plain memory meanwhile.
std::optional<Values> storage_values(const Tensor& tensor, Need need) {
  std::optional<Values> values;
  reform(*impl(tensor).storage, [&](std::shared_ptr<const PendingValue>& value) {
    const Values& now = static_cast<const PendingLanes&>(*value).values;
    const bool last_use = value.use_count() == 1,
               can_fuse = last_use && now.source.use_count() == 1 && now.source->is_waiting();
    if (now.has_transform() &&
        (need == Need::written || (need == Need::readable && (now.addend || can_fuse))))
      value = static_cast<const PendingLanes&>(*value).written(last_use);
    values = static_cast<const PendingLanes&>(*value).values;
  });
  return values;
}

/// Some values, and the channels of them that a tensor shows: none if it shows them all as they are.
struct Shown {
  Selection selection() && {
    Selection result;
    result.append(std::move(values), channels);
    return result;
  }

  Values values;
  std::vector<int64_t> channels;
};

Shown select(const Tensor& tensor, ChannelAxis axis, Need need, Need for_a_view = Need::readable) {
  if (auto lanes = lanes_behind(tensor)) {
    const bool is_whole = shows_all_of(*lanes, tensor, axis);
    std::vector<int64_t> channels = is_whole ? std::vector<int64_t>() : channels_shown(*lanes, tensor, axis);
    lanes = nullptr;  // or it would count as a user
    if (is_whole || !channels.empty()) {
      if (auto values = storage_values(tensor, is_whole ? need : for_a_view))
        return {std::move(*values), std::move(channels)};
    }
  }
  const bool is_dense = lies_as(impl(tensor), axis, false) || lies_as(impl(tensor), axis, true);
  const Tensor plain = is_dense ? without_history(tensor) : packed("fusion", tensor);
  plain.data_ptr();
  return {{.plain = plain, .plain_axis = axis}, {}};
}

Values values_for(const Tensor& tensor, ChannelAxis axis, Need need) {
  Shown shown = select(tensor, axis, need);
  const kernels::ChannelLayout layout = layout_of(tensor.shape(), axis);
  Values values = shown.channels.empty()
                      ? std::move(shown.values)
                      : Values{std::move(shown).selection().blocks(layout.batch, layout.plane)};
  if (need == Need::readable && values.source) values.source->images();
  return values;
}

void add_gradients(Tensor& sum, Tensor term) {
  if (!axis_in_lanes(sum)) std::swap(sum, term);
  const ChannelAxis axis = axis_in_lanes(sum).value_or(ChannelAxis::second);
  const Shape shape = sum.shape();
  const Values earlier = values_of(std::exchange(sum, {}), axis);
  const kernels::Input input = earlier.input();
  const Destination total(shape, axis, earlier.source != nullptr, earlier.spare());
  write_tensor("accumulate", term, axis, {.earlier = input, .to = total.images()});
  sum = total.tensor();
}

}  // namespace

kernels::ChannelLayout layout_of(const Shape& shape, ChannelAxis axis) {
  const int64_t channels = channel_dim(shape.size(), axis);
  kernels::ChannelLayout layout = {shape[0], shape[channels], 1};
  for (int64_t d = 1; d < shape.size(); ++d) layout.plane *= d != channels ? shape[d] : 1;
  return layout;
}

kernels::Transform Values::transform() const {
  return {maps.get(), addend ? addend->images() : kernels::Images(), activation,
          scales ? scales->data() : nullptr};
}

kernels::Input Values::input() const {
  if (source) return {source->images(), transform()};
  if (!plain.defined()) return {};
  const kernels::ChannelLayout layout = layout_of(plain.shape(), plain_axis);
  count_conversion("conversion from planes", plain.shape(), layout);
  return {plain_images(layout, plain.data<float>(), lies_as(impl(plain), plain_axis, true)), transform()};
}

std::shared_ptr<Blocks> Values::spare() const {
  for (const auto* blocks : {&addend, &source}) {
    if (blocks->use_count() != 1 || (*blocks)->is_waiting() || (*blocks)->memory().empty()) continue;
    if (blocks == &addend && source->is_waiting()) continue;  // a kernel writes early
    (*blocks)->forget_sums();
    return *blocks;
  }
  return nullptr;
}

bool is_fusing() {
  return is_fusion_enabled() && Trace::current() == nullptr && !autograd::is_anomaly_enabled();
}

bool can_read_later(const Tensor& tensor) { return !impl(tensor).storage->changes_unseen && is_fusing(); }

bool is_in_lanes(const Tensor& tensor, ChannelAxis axis) {
  const auto lanes = tensor.defined() ? lanes_behind(tensor) : nullptr;
  return lanes && (shows_all_of(*lanes, tensor, axis) || !channels_shown(*lanes, tensor, axis).empty());
}

std::optional<ChannelAxis> axis_in_lanes(const Tensor& tensor) {
  for (const ChannelAxis axis : {ChannelAxis::second, ChannelAxis::last}) {
    if (is_in_lanes(tensor, axis)) return axis;
  }
  return {};
}

Tensor pending(Values values, const Shape& shape, ChannelAxis axis) {
  return pending_tensor(std::make_shared<PendingLanes>(shape, std::move(values), axis == ChannelAxis::last));
}

Values values_of(const Tensor& tensor, ChannelAxis axis) {
  return values_for(tensor, axis, Need::description);
}
Values readable(const Tensor& tensor, ChannelAxis axis) { return values_for(tensor, axis, Need::readable); }
Values written(const Tensor& tensor, ChannelAxis axis) { return values_for(tensor, axis, Need::written); }

std::shared_ptr<Blocks> written_blocks(const Tensor& tensor, ChannelAxis axis) {
  Values values = is_in_lanes(tensor, axis) ? written(tensor, axis) : Values();
  if (values.source) return std::move(values.source);
  auto blocks = std::make_shared<Blocks>(layout_of(tensor.shape(), axis));
  write_tensor("copy", tensor, axis, {.to = blocks->images()});
  return blocks;
}

void append_channels(Selection& selection, const Tensor& tensor) {
  Shown shown = select(tensor, ChannelAxis::second, Need::readable);
  if (shown.channels.empty()) {
    shown.channels.resize(tensor.size(1));
    std::iota(shown.channels.begin(), shown.channels.end(), 0);
  }
  selection.append(std::move(shown.values), shown.channels);
}

void write_tensor(std::string_view op, const Tensor& tensor, ChannelAxis axis, const kernels::Output& out) {
  const double bytes = size_in_bytes(tensor);
  if (has_flat_planes(tensor, axis)) {
    const int64_t channels = channel_dim(tensor.dim(), axis);
    const Tensor values = packed(op, raw_view(tensor, {tensor.size(0), tensor.size(channels)},
                                              {tensor.strides()[0], tensor.strides()[channels]}));
    const OpTimer timer(op, tensor, {}, {.bytes = bytes});
    return kernels::fill_planes(values.data<float>(), out);
  }
  Shown shown = select(tensor, axis, Need::description, Need::description);
  if (!shown.channels.empty()) return std::move(shown).selection().write(op, out);
  const kernels::Input input = shown.values.input();
  const OpTimer timer(op, tensor, {}, {.bytes = 2 * bytes});
  kernels::transfer(input, out);
}

Tensor copy_in_lanes(const Tensor& view) {
  auto lanes = lanes_behind(view);
  if (!lanes) return {};
  for (const ChannelAxis axis : {ChannelAxis::second, ChannelAxis::last}) {
    if (shows_all_of(*lanes, view, axis)) return pending(lanes->values, view.shape(), axis);
  }
  std::vector<int64_t> channels = channels_shown(*lanes, view);
  lanes = nullptr;
  auto values = channels.empty() ? std::nullopt : storage_values(view, Need::readable);
  if (!values) return {};
  const kernels::ChannelLayout layout = values->source->layout;
  return pending(
      {Shown{std::move(*values), std::move(channels)}.selection().blocks(layout.batch, layout.plane)},
      view.shape());
}

Destination::Destination(const Shape& shape, ChannelAxis axis, bool in_lanes, std::shared_ptr<Blocks> spare)
    : shape_(shape), axis_(axis) {
  const kernels::ChannelLayout layout = layout_of(shape, axis);
  if (in_lanes) {
    blocks_ = spare ? std::move(spare) : std::make_shared<Blocks>(layout);
    images_ = blocks_->images();
  } else {
    plain_ = empty(shape);
    images_ = plain_images(layout, writable<float>(plain_), axis == ChannelAxis::last);
    count_conversion("conversion to planes", shape, layout);
  }
}

}  // namespace reelgrad::detail
