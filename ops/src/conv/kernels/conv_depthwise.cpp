// Depthwise convolution. A few rows at a time are transposed to put a channel in each lane, so that every
// kernel size, stride and image width is the same whole-vector loop. See depthwise_plan.h.

#include <array>
#include <utility>
#include <vector>

#include "core/src/dispatch.h"
#include "ops/src/conv/kernels/depthwise_plan.h"
#include "ops/src/conv/kernels/lookahead.h"
#include "ops/src/conv/kernels/weight_gradient_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/conv_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/channel_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::depthwise {
namespace {

/// Target pixels computed together. Eight hide the multiply-add's latency. With the weight gradient each
/// takes two registers, and six fill 16.
constexpr int longest_run(bool with_dw) { return with_dw && lanes < 16 ? 6 : 8; }

/// A task's operands, with a channel in each lane.
struct Operands {
  const DepthwisePlan& plan;
  const float* ring;
  const float* weights;  // [taps]
  const float* bias;
  float* dw;      // [taps]
  float* target;  // [rows taken at once, width]; for the weight gradient it starts as x
  Lookahead& next;
  int64_t lines_per_run;
};

/// `count` runs of one length, side by side in one phase of the target's columns.
struct Runs {
  void (*gather)(const Operands&, const Runs&, Range rows);
  int64_t phase;
  int64_t first;
  int64_t count;
};

/// Each dy that goes into dx[j] through a tap also goes into that tap's gradient, times x[j]. So one load
/// serves both.
template <int Run, bool WithDw>
void gather_runs(const Operands& operands, const Runs& runs, Range rows) {
  const auto [plan, ring, weights, bias, dw, target, next, lines_per_run] = operands;
  const int64_t step = plan.columns.phases * lanes, width = plan.columns.target, count = runs.count;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const auto taps = plan.taps_of(row, runs.phase);
    const float* source = ring + runs.first * lanes;
    float* out = target + ((row - rows.begin) * width + runs.phase) * lanes + runs.first * step;
    for (int64_t run = 0; run < count; ++run, source += Run * lanes, out += Run * step) {
      next.fetch(lines_per_run);
      Floats sums[Run], x[Run];
      REELGRAD_UNROLL
      for (int j = 0; j < Run; ++j) sums[j] = load(bias), x[j] = WithDw ? load(out + j * step) : zero();
      for (const DepthwisePlan::Tap& tap : taps) {
        const Floats weight = load(weights + tap.weight);
        const float* const pixels = source + tap.pixel;
        Floats products[2] = {zero(), zero()};
        REELGRAD_UNROLL
        for (int j = 0; j < Run; ++j) {
          const Floats pixel = load(pixels + j * lanes);
          sums[j] = hn::MulAdd(weight, pixel, sums[j]);
          if (WithDw) products[j % 2] = j < 2 ? x[j] * pixel : hn::MulAdd(x[j], pixel, products[j % 2]);
        }
        if (WithDw) store(load(dw + tap.weight) + (products[0] + products[1]), dw + tap.weight);
      }
      REELGRAD_UNROLL
      for (int j = 0; j < Run; ++j) store(sums[j], out + j * step);
    }
  }
}

/// Covers a row with runs of two neighbouring lengths, because a last short one would leave the units idle.
template <bool WithDw, int... Lengths>
std::vector<Runs> cover_row(const GatherAxis& columns, std::integer_sequence<int, Lengths...>) {
  static constexpr std::array by_length = {gather_runs<Lengths + 1, WithDw>...};
  std::vector<Runs> all;
  for (int64_t phase = 0; phase < std::min(columns.phases, columns.target); ++phase) {
    const int64_t pixels = ceil_div(columns.target - phase, columns.phases);
    const int64_t count = ceil_div(pixels, longest_run(WithDw)), length = pixels / count,
                  longer = pixels % count;
    if (longer > 0) all.push_back({by_length[length], phase, 0, longer});
    all.push_back({by_length[length - 1], phase, longer * (length + 1), count - longer});
  }
  return all;
}

/// One pass from `source` to `target`. With `x`, the source is dy and the pass also sums the weight gradient.
class Pass {
 public:
  Pass(const ConvGeometry& g, bool adjoint, const ConvInput<float>& source, const float* w,
       const ConvOutput<float>& target, const ConvInput<float>* x = nullptr, float* dw = nullptr)
      : g_(g),
        plan_(g, adjoint, lanes),
        runs_(x != nullptr
                  ? cover_row<true>(plan_.columns, std::make_integer_sequence<int, longest_run(true)>())
                  : cover_row<false>(plan_.columns, std::make_integer_sequence<int, longest_run(false)>())),
        source_(source),
        source_layout_(adjoint ? g.output_layout() : g.input_layout()),
        w_(w),
        x_(x),
        epilogue_(adjoint ? g.input_layout() : g.output_layout(), target, blocks()),
        dw_(dw, g.weight_count(), x != nullptr ? blocks() : 1) {}

  void run() {
    parallel_for(tasks(), [&](int64_t task) { run_task(task); });
    epilogue_.total();
    dw_.total();
  }

 private:
  struct Task {
    int64_t block;
    Range images, channels, rows;
  };

  int64_t blocks() const { return plan_.images.count * plan_.strips.count; }
  int64_t vectors() const { return ceil_div(g_.groups, lanes); }
  int64_t tasks() const { return blocks() * vectors(); }
  Task task_at(int64_t index) const {
    const int64_t block = index / vectors(), channel = index % vectors() * lanes;
    return {block,
            plan_.images[block / plan_.strips.count],
            {channel, std::min(g_.groups, channel + lanes)},
            plan_.strips[block % plan_.strips.count]};
  }

  Lookahead memory_of(const Task& task) const {
    const auto piece = [&](Range rows, int64_t width) {
      return TensorPiece{task.images, task.channels, {rows.begin * width, rows.end * width}};
    };
    const TensorPiece target = piece(plan_.rows.targets(task.rows), plan_.columns.target);
    const ConvOutput<float>& output = epilogue_.output();
    Lookahead memory;
    memory.add(source_, source_layout_, piece(plan_.rows.sources(task.rows), plan_.columns.source));
    memory.add(x_ != nullptr ? x_->data : output.source, epilogue_.layout(), target);
    memory.add({output.data, output.transform}, epilogue_.layout(), target);
    return memory;
  }

  int64_t runs_in(const Task& task) const {
    int64_t in_a_row = 0;
    for (const Runs& runs : runs_) in_a_row += runs.count;
    return task.images.size() * plan_.rows.targets(task.rows).size() * in_a_row;
  }

  void run_task(int64_t index) {
    const Task task = task_at(index);
    const int64_t channel = task.channels.begin, taps = g_.taps();
    const ConvOutput<float>& output = epilogue_.output();
    const Scratch<float> memory((2 * taps + 1) * lanes + plan_.ring_size + 2 * plan_.flat_size);
    float *const weights = memory.data(), *const bias = weights + taps * lanes, *const dw = bias + lanes;
    float *const ring = dw + taps * lanes, *const flat = ring + plan_.ring_size,
                 *const raw_x = flat + plan_.flat_size;
    std::fill(weights, flat, 0.0F);
    if (w_ != nullptr) load_pixels(planes_at(w_, g_.groups, taps, 0, channel), 0, taps, weights);
    if (output.bias != nullptr) store(load(output.bias + channel, task.channels.size()), bias);
    Lookahead next = index + 1 < tasks() ? memory_of(task_at(index + 1)) : Lookahead();
    const Operands operands = {plan_, ring, weights, bias,
                               dw,    flat, next,    ceil_div(next.lines(), runs_in(task))};

    const LaneReader reader(source_layout_, source_, channel);
    const LaneReader x_reader(epilogue_.layout(), x_ != nullptr ? *x_ : source_, channel);
    LaneWriter writer(epilogue_, task.block, channel);
    const bool has_source = x_ != nullptr && x_->data == output.source && x_->transform.addend == nullptr;
    const int64_t source_width = plan_.columns.source, width = plan_.columns.target;
    for (int64_t image = task.images.begin; image < task.images.end; ++image) {
      for (int64_t top = task.rows.begin, loaded = 0; top < task.rows.end; top += plan_.rows_at_once) {
        const Range positions = {top, std::min(task.rows.end, top + plan_.rows_at_once)};
        const Range needed = plan_.rows.sources(positions), rows = plan_.rows.targets(positions);
        const int64_t first = std::max(std::exchange(loaded, needed.end), needed.begin);
        reader.read(image, first * source_width, source_width,
                    {ring, needed.end - first, source_width, 0, plan_.ring_rows.data() + first,
                     plan_.ring_columns.data()},
                    flat);
        if (x_ != nullptr)
          x_reader.read(image, rows.begin * width, rows.size() * width, {flat, 1, rows.size() * width, 0},
                        raw_x);
        for (const Runs& runs : runs_) runs.gather(operands, runs, rows);
        if (output.data != nullptr)
          writer.write(image, {rows.begin * width, rows.end * width}, flat, has_source ? raw_x : nullptr);
      }
    }
    writer.finish();
    if (x_ != nullptr) store_pixels(dw, planes_at(dw_.of(task.block), g_.groups, taps, 0, channel), 0, taps);
  }

  const ConvGeometry& g_;
  DepthwisePlan plan_;
  std::vector<Runs> runs_;
  ConvInput<float> source_;
  ChannelLayout source_layout_;
  const float* w_;
  const ConvInput<float>* x_;
  Epilogue epilogue_;
  WeightGradientParts dw_;
};

void forward(const ConvGeometry& g, const ConvInput<float>& x, ConvWeights<float> w,
             const ConvOutput<float>& y) {
  Pass(g, false, x, w.data, y).run();
}

void input_gradient(const ConvGeometry& g, const float* dy, ConvWeights<float> w,
                    const ConvOutput<float>& dx) {
  Pass(g, true, {dy}, w.data, dx).run();
}

void backward(const ConvGeometry& g, const ConvInput<float>& x, const ConvInput<float>& dy,
              ConvWeights<float> w, const ConvOutput<float>& dx, float* dw) {
  Pass(g, true, dy, w.data, dx, &x, dw).run();
}

/// Seldom wanted alone, so it has no loop of its own.
void weight_gradient(const ConvGeometry& g, const ConvInput<float>& x, const float* dy, float* dw) {
  backward(g, x, {dy}, {nullptr}, {nullptr}, dw);
}

}  // namespace

ConvAlgorithm<float> algorithm() {
  return {"depthwise", forward, input_gradient, weight_gradient, [](const ConvGeometry&) { return true; },
          backward};
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::depthwise
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

ConvAlgorithm<float> depthwise_conv() { return REELGRAD_DISPATCH(depthwise::algorithm)(); }

}  // namespace reelgrad::kernels
#endif
