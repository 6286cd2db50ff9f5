#include "weft/data/stream/strata.h"

#include <algorithm>
#include <ranges>

#include "weft/base/arithmetic.h"

namespace weft {
namespace {

// Checkpoints hold places in the order, so these are part of their format.
constexpr int64_t kPartsOfSource = 2048;
constexpr int64_t kSmallestPart = 64;
constexpr int64_t kGrainsInPart = 4;  // Entering a part then wastes an eighth of its reading.
constexpr int64_t kFewestParts = 12;  // Fewer cannot stand for a source.
constexpr Share kGoldenShare = 0x9E3779B97F4A;

}  // namespace

Strata::Strata(std::vector<PlannedFile> files, const EpochPlan& plan, const ShuffleSizes& sizes)
    : files_(std::move(files)),
      key_(plan.key),
      lanes_(plan.lanes),
      most_stagger_(sizes.most_stagger) {
  for (const PlannedFile& file : files_) {
    if (file.extent.size > kMaxSize - first_bytes_.back()) refuse_position();
    first_bytes_.push_back(first_bytes_.back() + file.extent.size);
  }
  const int64_t total = first_bytes_.back();
  const bool is_small = total <= sizes.small_source;
  const int64_t usual = std::clamp(total / kPartsOfSource,
                                   is_small ? kSmallestPart : sizes.least_part, sizes.most_part);
  for (const PlannedFile& file : files_) {
    const auto& [size, is_sequential] = file.extent;
    const int64_t least = is_sequential ? size : std::min(size, kGrainsInPart * plan.grain);
    const bool is_copied =
        key_ && (is_small ? size > usual : least > std::max(usual, total / kFewestParts));
    const int64_t parts = key_ ? size / (is_copied ? usual : std::max(usual, least)) : 1;
    is_copied_.push_back(is_copied);
    first_parts_.push_back(first_parts_.back() + (size == 0 ? 0 : std::max<int64_t>(1, parts)));
  }
}

int64_t Strata::file_of(int64_t part) const {
  return std::ranges::upper_bound(first_parts_, part) - first_parts_.begin() - 1;
}

int64_t Strata::bytes_before(int64_t part) const {
  if (part == first_parts_.back()) return first_bytes_.back();
  const int64_t file = file_of(part);
  return first_bytes_[file] + rescale(files_[file].extent.size, part - first_parts_[file],
                                      first_parts_[file + 1] - first_parts_[file]);
}

// A part belongs to the stratum that has its middle.
int64_t Strata::first_part_of(int64_t lane) const {
  const int64_t border = rescale(first_bytes_.back(), lane, lanes_);
  return *std::ranges::partition_point(
      std::views::iota(int64_t{0}, first_parts_.back()),
      [&](int64_t part) { return bytes_before(part) + bytes_before(part + 1) < 2 * border; });
}

std::pair<int64_t, int64_t> Strata::files_of(int64_t lane) const {
  const int64_t first = first_part_of(lane);
  const int64_t end = first_part_of(lane + 1);
  if (first == end) return {};
  return {file_of(first), file_of(end - 1) + 1};
}

Stratum::Stratum(const Strata& strata, int64_t lane)
    : strata_(strata),
      first_part_(strata.first_part_of(lane)),
      parts_(strata.first_part_of(lane + 1) - first_part_),
      bytes_(strata.bytes_before(first_part_ + parts_) - strata.bytes_before(first_part_)) {
  if (!strata.key_ || parts_ == 0) return;
  key_ = fold_in(*strata.key_, lane);
  // Else, with shards that are each sorted, all the lanes would be at one label together.
  const auto phase =
      static_cast<Share>((random_bits(*strata.key_, -1) + lane * kGoldenShare) % kWholeShare);
  const int64_t first_bytes = piece_at_hand().bytes;
  stagger_ = rescale(phase, std::min(first_bytes, strata.most_stagger_), first_bytes);
}

int64_t Stratum::part_at(int64_t place) const {
  return first_part_ + (key_ ? shuffled_index(*key_, place % parts_, parts_) : place % parts_);
}

Stratum::Piece Stratum::piece_at_hand() const {
  const auto bytes_of_part = [&](int64_t part) {
    return strata_.bytes_before(part + 1) - strata_.bytes_before(part);
  };
  const int64_t part = part_at(place_);
  const int64_t file = strata_.file_of(part);
  const int64_t index = part - strata_.first_parts_[file];
  const int64_t count = strata_.first_parts_[file + 1] - strata_.first_parts_[file];
  const int64_t bytes = bytes_of_part(part);
  const Share shift = rescale(share_of(bytes_of_part(part_at(0)), bytes_), stagger_, kWholeShare);
  Piece piece = {file,
                 {share_of(index, count), share_of(index + 1, count)},
                 {std::max<Share>(0, share_of(bytes_done_, bytes_) - shift),
                  share_of(bytes_done_ + bytes, bytes_) - shift},
                 bytes};
  const Share cut =
      piece.range.from + rescale(piece.range.to - piece.range.from, stagger_, kWholeShare);
  if (place_ == 0) piece.range.from = cut;
  if (place_ == parts_) {
    piece.range.to = cut;
    piece.time.to = kWholeShare;
  }
  return piece;
}

void Stratum::read(int64_t window, int64_t windows, Open open, Visit visit) {
  const auto window_at = [&](Share time) {
    return std::min(windows - 1, rescale(time, windows, kWholeShare));
  };
  const auto close = [&] {
    pending_.reset();
    scanner_.reset();
  };
  // After an error, too, it starts over.
  if (std::exchange(next_window_, -1) != window) {
    close();
    place_ = bytes_done_ = 0;
  }
  for (; parts_ > 0 && place_ <= parts_; ++place_) {
    const auto [file, range, time, bytes] = piece_at_hand();
    if (window_at(time.from) > window) break;
    if (!scanner_ && window_at(time.to) >= window && range.from < range.to &&
        strata_.files_[file].index != PlannedFile::kGone) {
      const Share late = std::max<Share>(0, share_of(window, windows) - time.from);
      scanner_ = open(
          file, {range.from + rescale(late, range.to - range.from, time.to - time.from), range.to});
    }
    for (; scanner_ && (pending_ || (pending_ = scanner_->next())); pending_.reset()) {
      const int64_t own =
          window_at(time.from + rescale(pending_->share - range.from, time.to - time.from,
                                        range.to - range.from));
      if (own > window) break;
      if (own == window) visit(file, *pending_);
    }
    if (pending_) break;
    close();
    bytes_done_ += bytes;
  }
  next_window_ = window + 1;
}

}  // namespace weft
