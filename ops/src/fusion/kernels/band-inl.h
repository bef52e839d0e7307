// A task's copy of what one block of a `Stencil` reads.

#if defined(REELGRAD_BAND_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_BAND_INL_H
#undef REELGRAD_BAND_INL_H
#else
#define REELGRAD_BAND_INL_H
#endif

#include "ops/src/fusion/kernels/lanes-inl.h"
#include "ops/src/fusion/kernels/stencil.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

/// How a band lies: mostly with a block of channels in each slot. A picture's few planes are copied as they
/// are, one to a slot, for kernels that read single values.
struct BandLayout {
  static bool suits_planes(const Input& in) {
    return in.source.is_planar() && !in.transform && 2 * in.source.layout.channels <= lanes;
  }

  explicit BandLayout(const Stencil& stencil, bool in_planes = false)
      : has_planes(in_planes),
        pixel(in_planes ? 1 : lanes),
        pitch(spread_pitch(stencil.band_pixels() * pixel)) {}

  int64_t slots_for(int64_t channels) const { return has_planes ? channels : blocks_of(channels); }
  int64_t offset_of(int64_t channel, int64_t pixels) const {
    return pixels * pixel + (has_planes ? channel * pitch : channel / lanes * pitch + channel % lanes);
  }

  bool has_planes;
  int64_t pixel, pitch;  // in floats
};

/// For local variables only.
class Band {
 public:
  /// The results of one phase in the block. Offsets are in floats.
  struct Places {
    int64_t count;
    const int64_t* reads;   // where their windows start in a slot
    const int64_t* writes;  // where they lie among the block's results
    int64_t length = 0;     // of a row of them
  };

  Band(const Stencil& stencil, BandLayout layout, int64_t slots, float padding = 0);

  void move_to(const Block& cells);
  /// The source starts with pixel `first` of the batch.
  void read(const Input& in, int64_t block, int64_t index, int64_t ahead = Run().ahead,
            int64_t first = 0) const;
  /// To the slots from the first on, for a kernel that fetches ahead itself.
  void read(const Input& in, Range channels) const;

  float* slot(int64_t index) const { return memory_.data() + index * layout_.pitch; }
  int64_t pitch() const { return layout_.pitch; }
  const Places& places(std::size_t phase) const { return places_[phase]; }

  /// The block's results, which a kernel keeps side by side.
  const Block& results() const { return results_; }
  int64_t first_result() const { return first_result_; }
  bool is_one_run() const {
    return results_.rows.size() == 1 || results_.columns.size() == stencil_.columns.results;
  }
  /// Calls `body(pixels, offset)` for each run of them, with its offset among them in floats.
  template <class Body>
  void for_each_run(const Body& body) const {
    const int64_t runs = is_one_run() ? 1 : results_.rows.size();
    const int64_t length = is_one_run() ? results_.cells() : results_.columns.size();
    for (int64_t i = 0, first = first_result_; i < runs; ++i, first += stencil_.columns.results)
      body(Range{first, first + length}, i * length * lanes);
  }
  float* place(const Writer& writer, int64_t block, float* spare) const {
    return is_one_run() ? writer.place(block, first_result_, spare) : spare;
  }
  void write(const Writer& writer, int64_t part, int64_t block, float* values) const {
    for_each_run([&](Range pixels, int64_t offset) { writer.write(part, block, pixels, values + offset); });
  }
  /// The values of `in` at the results.
  void read_at_results(const Input& in, int64_t block, float* to, int64_t ahead = Run().ahead) const {
    for_each_run(
        [&](Range pixels, int64_t offset) { HWY_NAMESPACE::read(in, block, pixels, to + offset, ahead); });
  }

 private:
  /// Places along an axis that have values, and the position in the source of the first.
  struct Piece {
    Range places;
    int64_t position;
  };
  static bool find_pieces(const StencilAxis& axis, Range cells, std::vector<Piece>& pieces);
  void pad() const;
  void list_places();

  const Stencil& stencil_;
  BandLayout layout_;
  int64_t slots_;
  float padding_;
  Scratch<float> memory_;
  Scratch<int64_t> lists_;
  std::vector<Piece> rows_, columns_;
  std::vector<Places> places_;
  Block results_ = {};
  int64_t first_result_ = 0;
  bool is_padded_ = false;
};

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
