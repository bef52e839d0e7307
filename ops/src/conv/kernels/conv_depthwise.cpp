// Depthwise convolution. A patch of each image is transposed to put a channel in each lane, so that every
// kernel size, stride and image width is the same whole-vector loop.

#include <vector>

#include "core/src/dispatch.h"
#include "ops/src/conv/kernels/epilogue.h"
#include "ops/src/conv/kernels/lookahead.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/conv_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/kernels/channels_last-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::depthwise {
namespace {

constexpr int64_t patch_budget = 10 << 10;  // floats
constexpr int run = 8;                      // outputs computed together, to hide the multiply-add's latency

/// One axis of the forward pass or of the input gradient, as a gather:
///   target[i * phases + phase] = sum over taps[phase] of weight[tap.index] * source[first + i * step +
///   tap.shift]
struct Gather {
  struct Tap {
    int64_t index;
    int64_t shift;
  };

  Gather(const WindowAxis& axis, bool adjoint)
      : source(adjoint ? axis.output : axis.input),
        target(adjoint ? axis.input : axis.output),
        step(adjoint ? 1 : axis.stride),
        phases(adjoint ? axis.stride : 1),
        taps(phases) {
    first = adjoint ? -ceil_div(std::max<int64_t>(0, axis.extent() - 1 - axis.pad_before), axis.stride)
                    : -axis.pad_before;
    for (int64_t phase = 0; phase < phases; ++phase) {
      for (int64_t tap = 0; tap < axis.kernel; ++tap) {
        const int64_t offset = axis.position(0, tap);
        if (adjoint && (phase - offset) % axis.stride != 0) continue;
        taps[phase].push_back({tap, (adjoint ? (phase - offset) / axis.stride : offset) - first});
        extent = std::max(extent, taps[phase].back().shift + 1);
      }
    }
  }

  int64_t positions() const { return ceil_div(target, phases); }
  int64_t span(int64_t count) const { return (count - 1) * step + extent; }

  int64_t source, target, step, phases;
  std::vector<std::vector<Tap>> taps;
  int64_t first = 0;
  int64_t extent = 1;
};

/// How an image is cut into patches of rows: [span of rows, width] vectors.
struct Patches {
  Patches(const ConvGeometry& g, bool adjoint)
      : channels(g.groups),
        rows(g.rows, adjoint),
        columns(g.columns, adjoint),
        width(columns.span(round_up(columns.positions(), run))),
        cut(rows.positions(), std::max(patch_budget / (width * lanes) / rows.step, 2 * rows.extent)) {}

  int64_t size() const { return rows.span(cut.size) * width * lanes; }
  /// Loads the rows that position `i` of the patch `mine` reads, but for those that the one before has
  /// loaded.
  void load_rows(Planes<const float> planes, Range mine, int64_t i, float* patch) const {
    for (int64_t row = i == 0 ? 0 : rows.span(i); row < rows.span(i + 1); ++row) {
      load_padded_row(planes, rows.source, columns.source, rows.first + mine.begin * rows.step + row,
                      columns.first, width, patch + row * width * lanes, zero());
    }
  }

  int64_t channels;
  Gather rows, columns;
  int64_t width;
  Cut cut;
};

/// Of a patch.
struct Place {
  int64_t image;
  int64_t channel;
  Range rows;
};

/// Fetches the source and the target of the next patch, a row for each row of this one.
class PatchLookahead {
 public:
  PatchLookahead(const Patches& patches, const float* source, const float* target, const Place& next,
                 const float* companion = nullptr) {
    const auto add = [&](int side, const float* tensor, int64_t height, int64_t width, int64_t step) {
      sides_[side].add(
          tensor, patches.channels, height * width, {next.image, next.image + 1},
          {next.channel, std::min(patches.channels, next.channel + lanes)},
          {std::min(height, next.rows.begin * step) * width, std::min(height, next.rows.end * step) * width});
      lines_[side] = ceil_div(step * width * lanes, 16);
    };
    add(0, source, patches.rows.source, patches.columns.source, patches.rows.step);
    add(1, target, patches.rows.target, patches.columns.target, patches.rows.phases);
    add(2, companion, patches.rows.target, patches.columns.target, patches.rows.phases);
  }

  void fetch_row() {
    for (const int side : {0, 1, 2}) sides_[side].fetch(lines_[side]);
  }

 private:
  Lookahead sides_[3];
  int64_t lines_[3] = {};
};

struct PatchTap {
  int64_t weight;  // offsets in floats
  int64_t pixel;
};

template <class Step>
HWY_INLINE void correlate_row(const float* patch, Step step, const std::vector<PatchTap>& taps,
                              const float* weights, Floats start, int64_t count, float* out,
                              int64_t out_step) {
  for (int64_t i = 0; i < count; i += run, patch += run * step * lanes) {
    Floats sums[run];
    REELGRAD_UNROLL
    for (Floats& sum : sums) sum = start;
    for (const PatchTap& tap : taps) {
      const Floats weight = load(weights + tap.weight);
      const float* pixels = patch + tap.pixel;
      REELGRAD_UNROLL
      for (int j = 0; j < run; ++j) sums[j] = hn::MulAdd(weight, load(pixels + j * step * lanes), sums[j]);
    }
    REELGRAD_UNROLL
    for (int j = 0; j < run; ++j) store(sums[j], out + (i + j) * out_step * lanes);
  }
}

void correlate(const ConvGeometry& g, bool adjoint, const float* source, const float* w,
               const ConvOutput<float>& target) {
  const Patches patches(g, adjoint);
  const Gather &rows = patches.rows, &columns = patches.columns;
  std::vector<std::vector<PatchTap>> phase_taps;
  for (const auto& row_taps : rows.taps) {
    for (const auto& column_taps : columns.taps) {
      auto& taps = phase_taps.emplace_back();
      for (const auto& i : row_taps) {
        for (const auto& j : column_taps) {
          taps.push_back(
              {(i.index * g.columns.kernel + j.index) * lanes, (i.shift * patches.width + j.shift) * lanes});
        }
      }
    }
  }
  const int64_t channels = g.groups, vectors = ceil_div(channels, lanes);
  const int64_t tasks = g.batch * vectors * patches.cut.count;
  const auto place_of = [&](int64_t task) {
    return Place{task / patches.cut.count / vectors, task / patches.cut.count % vectors * lanes,
                 patches.cut[task % patches.cut.count]};
  };
  Epilogue epilogue(adjoint ? g.input_layout() : g.output_layout(), target, g.batch * patches.cut.count);
  parallel_ranges(tasks, detail::rows_per_task(patches.size()), [&](int64_t begin, int64_t end) {
    const Scratch<float> patch(patches.size()), weights(g.taps() * lanes);
    const Scratch<float> line(round_up(columns.positions(), run) * columns.phases * lanes);
    for (int64_t task = begin; task < end; ++task) {
      const auto [image, channel, mine] = place_of(task);
      const auto from = planes_at(source, channels, rows.source * columns.source, image, channel);
      const auto to = planes_at(target.data, channels, rows.target * columns.target, image, channel);
      load_pixels(planes_at(w, channels, g.taps(), 0, channel), 0, g.taps(), weights.data());
      const Floats start = target.bias != nullptr ? load(target.bias + channel, to.count) : zero();
      PatchLookahead next(patches, source, target.data, place_of(std::min(task + 1, tasks - 1)),
                          target.source);
      for (int64_t i = 0; i < mine.size(); ++i) {
        next.fetch_row();
        patches.load_rows(from, mine, i, patch.data());
        const float* top = patch.data() + i * rows.step * patches.width * lanes;
        const int64_t first_row = (mine.begin + i) * rows.phases;
        for (int64_t a = 0; a < std::min(rows.phases, rows.target - first_row); ++a) {
          for (int64_t b = 0; b < columns.phases; ++b) {
            const auto with_step = [&](auto step) REELGRAD_INLINE {
              correlate_row(top, step, phase_taps[a * columns.phases + b], weights.data(), start,
                            columns.positions(), line.data() + b * lanes, columns.phases);
            };
            columns.step == 1 ? with_step(std::integral_constant<int64_t, 1>()) : with_step(columns.step);
          }
          store_or_add_pixels(line.data(), to, (first_row + a) * columns.target, columns.target,
                              target.accumulate);
        }
      }
      epilogue.finish(image * patches.cut.count + task % patches.cut.count,
                      {{image, image + 1},
                       {channel, channel + to.count},
                       {mine.begin * rows.phases * columns.target,
                        std::min(rows.target, mine.end * rows.phases) * columns.target}});
    }
  });
  epilogue.total();
}

void forward(const ConvGeometry& g, const ConvInput<float>& x, ConvWeights<float> w,
             const ConvOutput<float>& y) {
  correlate(g, false, x.data, w.data, y);
}

void input_gradient(const ConvGeometry& g, const float* dy, ConvWeights<float> w,
                    const ConvOutput<float>& dx) {
  correlate(g, true, dy, w.data, dx);
}

constexpr int taps_together = 9;  // a 3x3 filter at once, and little waste for 5x5 and 7x7

/// sums[t] += the sum over a row of gradients[i] * patch[pixels[t] + i * step].
HWY_INLINE void add_row_products(const float* patch, int64_t step, const int64_t* pixels,
                                 const float* gradients, int64_t count, float* sums) {
  Floats row_sums[taps_together];
  REELGRAD_UNROLL
  for (Floats& sum : row_sums) sum = zero();
  for (int64_t i = 0; i < count; ++i, patch += step * lanes) {
    const Floats gradient = load(gradients + i * lanes);
    REELGRAD_UNROLL
    for (int t = 0; t < taps_together; ++t)
      row_sums[t] = hn::MulAdd(gradient, load(patch + pixels[t]), row_sums[t]);
  }
  REELGRAD_UNROLL
  for (int t = 0; t < taps_together; ++t)
    store(hn::Add(load(sums + t * lanes), row_sums[t]), sums + t * lanes);
}

void weight_gradient(const ConvGeometry& g, const ConvInput<float>& x, const float* dy, float* dw) {
  const Patches patches(g, false);
  std::vector<int64_t> pixels(round_up(g.taps(), taps_together), 0);
  for (int64_t t = 0; t < g.taps(); ++t) {
    pixels[t] =
        (t / g.columns.kernel * g.rows.dilation * patches.width + t % g.columns.kernel * g.columns.dilation) *
        lanes;
  }
  const int64_t channels = g.groups, vectors = ceil_div(channels, lanes),
                patch_count = g.batch * patches.cut.count;
  const int64_t chunks = std::min(ceil_div(2 * enough_tasks, vectors), patch_count);
  const PartialWeightGradients partial(chunks, 1, channels, g.taps());
  parallel_for(chunks * vectors, [&](int64_t task) {
    const int64_t chunk = task / vectors, channel = task % vectors * lanes;
    const Scratch<float> patch(patches.size()), line(g.columns.output * lanes),
        sums(std::ssize(pixels) * lanes);
    fill_vectors(sums.data(), std::ssize(pixels), zero());
    const Range my_patches = even_part(patch_count, chunks, chunk);
    for (int64_t index = my_patches.begin; index < my_patches.end; ++index) {
      const int64_t image = index / patches.cut.count;
      const Range mine = patches.cut[index % patches.cut.count];
      const int64_t coming = std::min(index + 1, patch_count - 1);
      PatchLookahead next(patches, x.data, dy,
                          {coming / patches.cut.count, channel, patches.cut[coming % patches.cut.count]});
      for (int64_t i = 0; i < mine.size(); ++i) {
        next.fetch_row();
        patches.load_rows(planes_at(x.data, channels, g.input_plane(), image, channel), mine, i,
                          patch.data());
        load_pixels(planes_at(dy, channels, g.output_plane(), image, channel),
                    (mine.begin + i) * g.columns.output, g.columns.output, line.data());
        for (int64_t t = 0; t < g.taps(); t += taps_together) {
          add_row_products(patch.data() + i * g.rows.stride * patches.width * lanes, g.columns.stride,
                           pixels.data() + t, line.data(), g.columns.output, sums.data() + t * lanes);
        }
      }
    }
    for (int64_t t = 0; t < g.taps(); ++t)
      store(load(sums.data() + t * lanes), partial.of(chunk) + t * partial.pitch() + channel);
  });
  partial.sum_into(dw);
}

}  // namespace

ConvAlgorithm<float> algorithm() { return {"depthwise", forward, input_gradient, weight_gradient}; }

}  // namespace reelgrad::kernels::HWY_NAMESPACE::depthwise
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

ConvAlgorithm<float> depthwise_conv() { return REELGRAD_DISPATCH(depthwise::algorithm)(); }

}  // namespace reelgrad::kernels
#endif
