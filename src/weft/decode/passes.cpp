#include "weft/decode/passes.h"

#include <bit>
#include <numeric>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"

namespace weft {
namespace {

using RowNumbers = std::vector<size_t>;

// Wastes at most an eighth, with eight sizes for each doubling.
int64_t rounded_size(int64_t size, int64_t least_unit) {
  return round_up(size, std::max<int64_t>(least_unit, std::bit_floor<uint64_t>(size) / 8));
}

// Each of these sizes is four times the one before. They count from the least, so that a small step
// is the same on a server of any size. One that is over half of the most is not worth a program.
int64_t coarse_size(int64_t size, int64_t least, int64_t most) {
  while (least < size) least *= 4;
  return 2 * least > most ? most : least;
}

// A tile has 6 rows with AVX2, and 8 with AVX-512.
int64_t in_whole_tiles(int64_t rows) { return rows <= 6 ? rows : round_up(rows, 24); }

int64_t pages_for(int64_t tokens, const StepLimits& limits) {
  if (limits.packing == Packing::kPadded) return limits.pages;
  const int64_t least = limits.packing == Packing::kFewSizes ? 128 : 512;
  return ceil_div(coarse_size(tokens, least, limits.pages * limits.page_tokens),
                  limits.page_tokens);
}

int64_t most_decoded(const StepLimits& limits) {
  return std::max(limits.batch_slots, limits.drafting_rows * (1 + limits.draft_tokens));
}

StepShape flat_shape(int64_t tokens, int64_t logits, int64_t pages, const StepLimits& limits) {
  constexpr int64_t kExactRows = 16;
  const int64_t unit = tokens <= std::max(kExactRows, limits.batch_slots) ? 1 : 8;
  const int64_t rows = std::min(rounded_size(tokens, unit), limits.chunk + most_decoded(limits));
  if (logits == 0 && !limits.needs_logits) return {rows, 1, pages, 0};
  const auto rounded = static_cast<int64_t>(std::bit_ceil<uint64_t>(logits));
  return {rows, 1, pages, logits == tokens ? rows : std::min(rows, rounded)};
}

int64_t most_short_rows(int64_t length, const StepLimits& limits) {
  const bool has_drafts = limits.packing == Packing::kPadded ? limits.draft_tokens > 0 : length > 1;
  return has_drafts ? limits.drafting_rows : limits.batch_slots;
}

StepShape short_shape(int64_t rows, int64_t length, int64_t pages, const StepLimits& limits) {
  const int64_t most = most_short_rows(length, limits);
  if (limits.packing == Packing::kPadded) {
    rows = limits.needs_whole_tiles ? in_whole_tiles(most) : most;
    length = 1 + limits.draft_tokens;
  } else if (limits.packing == Packing::kFewSizes) {
    rows = coarse_size(rows, 1, most);
    length = coarse_size(length, 1, 1 + limits.draft_tokens);
  } else {
    rows = std::min(most, rounded_size(rows, 1));
  }
  return {rows, length, pages, rows * length};
}

StepShape chunk_shape(const RowStep& row, int64_t pages, const StepLimits& limits) {
  const int64_t count = std::ssize(row.tokens);
  int64_t length = std::max(count, row.logits > 1 ? limits.scored_chunk() : limits.chunk);
  if (!row.pixels.empty()) {
    length = count;
  } else if (limits.packing == Packing::kFewSizes) {
    length = coarse_size(count, 16, length);
  } else if (limits.packing == Packing::kManySizes && row.logits <= 1) {
    length = std::min(length, rounded_size(count, 8));
  }
  const int64_t logits = std::max<int64_t>(row.logits, limits.needs_logits ? 1 : 0);
  return {1, length, pages, logits > 1 ? length : logits, std::ssize(row.pixels)};
}

// A row's window pages start at a multiple of this. Attention's tiles of keys, and so the order of
// its sums, are then those of the whole sequence, and so are the bounds of its chunks.
int64_t window_alignment(const StepLimits& limits) {
  constexpr int64_t kKeysInTile = 64;
  return std::lcm(std::lcm(kKeysInTile, limits.page_tokens),
                  std::max<int64_t>(1, limits.cache.pattern.chunk));
}

// A padded step has every key in its own place, as its compiler may order sums in any way.
int64_t window_start(int64_t position, const StepLimits& limits) {
  if (limits.packing == Packing::kPadded) return 0;
  const int64_t unit = window_alignment(limits);
  return std::max<int64_t>(0, limits.cache.pattern.earliest(position)) / unit * unit;
}

// In a flat step, all of a sequence's rows have the same pages.
StepShape with_window(StepShape shape, const StepLimits& limits) {
  if (limits.cache.window.pages == 0) return shape;
  const int64_t fresh = shape.length * (limits.packing == Packing::kFlat ? shape.rows : 1);
  const int64_t tokens = window_alignment(limits) + limits.cache.pattern.window + fresh;
  shape.window_pages = limits.packing == Packing::kPadded
                           ? shape.pages
                           : std::min(shape.pages, ceil_div(tokens, limits.page_tokens));
  if (limits.cache.has_only_windows()) shape.pages = 0;
  return shape;
}

// Fills a pass's feed, a sequence at a time.
class FeedWriter {
 public:
  FeedWriter(const StepShape& shape, const StepLimits& limits)
      : pass_{shape, std::vector<int32_t>(shape.feed_size())}, limits_(limits) {
    std::fill(batch_slots_, tokens_, -1);
    std::fill(slots_, pages_, -1);
    if (shape.window_pages > 0) std::fill(window_slots(), picks_, -1);
  }

  // The sequence takes as many rows as its tokens need.
  void add(size_t number, const RowStep& row) {
    const StepShape& shape = pass_.shape;
    const int64_t count = std::ssize(row.tokens);
    const int64_t first = rows_ * shape.length;
    pass_.feed[0] = static_cast<int32_t>(std::min(count, shape.length));
    std::ranges::copy(row.tokens, tokens_ + first);
    std::ranges::copy(row.pixels, picks_ + shape.logit_rows);
    write_slots(row.pages, row.start, count, slots_ + first);
    if (shape.window_pages > 0) add_window(row);
    for (int64_t done = 0; done < count; done += shape.length, ++rows_) {
      starts_[rows_] = static_cast<int32_t>(row.start + done);
      lengths_[rows_] = static_cast<int32_t>(row.start + std::min(count, done + shape.length));
      batch_slots_[rows_] = row.batch_slot;
      adapters_[rows_] = row.adapter;
      std::copy_n(row.pages.begin(),
                  std::min(shape.pages, ceil_div(row.start + count, page_tokens_)),
                  pages_ + rows_ * shape.pages);
    }
    const int64_t first_wanted = first + count - row.logits;
    pass_.members.push_back({number, shape.has_all_logits() ? first_wanted : picked_,
                             row.logits > 0 ? row.allowed : nullptr});
    for (int64_t i = 0; i < row.logits; ++i)
      picks_[picked_++] = static_cast<int32_t>(first_wanted + i);
  }

  // A pass of the base alone costs nothing for adapters, unless all must be one program.
  Pass finish() {
    pass_.shape.has_adapters = (limits_.has_adapters && limits_.packing == Packing::kPadded) ||
                               std::ranges::max(adapters_) > 0;
    if (pass_.shape.has_adapters) std::ranges::copy(adapters_, std::back_inserter(pass_.feed));
    return std::move(pass_);
  }

 private:
  int32_t* window_pages() const { return window_starts_ + pass_.shape.rows; }
  int32_t* window_slots() const {
    return window_pages() + pass_.shape.rows * pass_.shape.window_pages;
  }

  void write_slots(std::span<const int32_t> pages, int64_t start, int64_t count,
                   int32_t* slots) const {
    for (int64_t at = start; at < start + count; ++at)
      *slots++ = static_cast<int32_t>(pages[at / page_tokens_] * page_tokens_ + at % page_tokens_);
  }

  // No page before the window is named, since it may by now be another sequence's.
  void add_window(const RowStep& row) {
    const StepShape& shape = pass_.shape;
    const int64_t count = std::ssize(row.tokens);
    const int64_t start = window_start(row.start, limits_);
    const int64_t first = start / page_tokens_;
    const int64_t seen = std::max<int64_t>(0, limits_.cache.pattern.earliest(row.start));
    std::vector<int32_t> pages(shape.window_pages, -1);
    for (int64_t i = seen / page_tokens_; i < ceil_div(row.start + count, page_tokens_); ++i) {
      int32_t& page = pages.at(i - first);
      if (row.window_pages.empty()) {
        page = static_cast<int32_t>(row.pages[i] % limits_.cache.window.pages);
      } else if (i < std::ssize(row.window_pages)) {
        page = row.window_pages[i];
      }
      if (page < 0) fail("a step from position {} lacks a page of its window", row.start);
    }
    write_slots(pages, row.start - start, count, window_slots() + rows_ * shape.length);
    for (int64_t i = rows_; i < rows_ + ceil_div(count, shape.length); ++i) {
      window_starts_[i] = static_cast<int32_t>(start);
      std::ranges::copy(pages, window_pages() + i * shape.window_pages);
    }
  }

  Pass pass_;
  const StepLimits& limits_;
  int64_t page_tokens_ = limits_.page_tokens;
  std::vector<int32_t> adapters_ = std::vector<int32_t>(pass_.shape.rows);
  int32_t* starts_ = &pass_.feed[1];
  int32_t* lengths_ = starts_ + pass_.shape.rows;
  int32_t* batch_slots_ = lengths_ + pass_.shape.rows;
  int32_t* tokens_ = batch_slots_ + pass_.shape.rows;
  int32_t* slots_ = tokens_ + pass_.shape.rows * pass_.shape.length;
  int32_t* pages_ = slots_ + pass_.shape.rows * pass_.shape.length;
  int32_t* window_starts_ = pages_ + pass_.shape.rows * pass_.shape.pages;
  int32_t* picks_ = window_starts_ + pass_.shape.window_words();
  int64_t rows_ = 0;
  int64_t picked_ = 0;
};

// Rows that share a pass.
struct RowGroup {
  void add(size_t number, const RowStep& row) {
    numbers.push_back(number);
    tokens += std::ssize(row.tokens);
    logits += row.logits;
    longest = std::max(longest, std::ssize(row.tokens));
    end = std::max(end, row.start + std::ssize(row.tokens));
  }

  bool has_room_for(const RowStep& row, const StepLimits& limits) const {
    const int64_t count = std::ssize(row.tokens);
    if (limits.packing != Packing::kFlat)
      return std::ssize(numbers) < most_short_rows(std::max(longest, count), limits);
    return tokens + count <= limits.chunk + most_decoded(limits) &&
           logits + row.logits <= std::max(most_decoded(limits), StepLimits::kScoredAtOnce);
  }

  Pass pass(std::span<const RowStep> rows, const StepLimits& limits) const {
    const int64_t pages = pages_for(end, limits);
    const StepShape shape = limits.packing == Packing::kFlat
                                ? flat_shape(tokens, logits, pages, limits)
                                : short_shape(std::ssize(numbers), longest, pages, limits);
    FeedWriter writer(with_window(shape, limits), limits);
    for (const size_t number : numbers) writer.add(number, rows[number]);
    return writer.finish();
  }

  RowNumbers numbers;
  int64_t tokens = 0;
  int64_t logits = 0;
  int64_t longest = 0;
  int64_t end = 0;
};

Pass lone_pass(size_t number, const RowStep& row, const StepShape& shape,
               const StepLimits& limits) {
  FeedWriter writer(with_window(shape, limits), limits);
  writer.add(number, row);
  return writer.finish();
}

}  // namespace

std::vector<Pass> plan_passes(std::span<const RowStep> rows, const StepLimits& limits) {
  std::vector<Pass> passes;
  RowGroup group;
  for (size_t number = 0; number < rows.size(); ++number) {
    const RowStep& row = rows[number];
    const int64_t count = std::ssize(row.tokens);
    if (!row.pixels.empty() ||
        (limits.packing != Packing::kFlat && count > 1 + limits.draft_tokens)) {
      const StepShape shape = chunk_shape(row, pages_for(row.start + count, limits), limits);
      passes.push_back(lone_pass(number, row, shape, limits));
      continue;
    }
    if (!group.numbers.empty() && !group.has_room_for(row, limits)) {
      passes.push_back(group.pass(rows, limits));
      group = {};
    }
    group.add(number, row);
  }
  if (!group.numbers.empty()) passes.push_back(group.pass(rows, limits));
  return passes;
}

Pass reporting_pass(const RowStep& row, const StepLimits& limits) {
  const int64_t pages = pages_for(row.start + std::ssize(row.tokens), limits);
  return lone_pass(0, row, {1, limits.chunk, pages, 1, 0, 0, true}, limits);
}

StepShape tile_shape(int64_t tokens, int64_t pixels, const StepLimits& limits) {
  return with_window({1, tokens, limits.pages, 1, pixels}, limits);
}

std::vector<StepShape> largest_shapes(const StepLimits& limits) {
  const int64_t decoded = most_decoded(limits);
  if (limits.packing == Packing::kFlat)
    return {with_window(flat_shape(limits.chunk + decoded, decoded, limits.pages, limits), limits)};
  std::vector<StepShape> shapes = {short_shape(limits.batch_slots, 1, limits.pages, limits),
                                   {1, limits.chunk, limits.pages, 1}};
  if (limits.draft_tokens > 0 && limits.packing != Packing::kPadded)
    shapes.push_back(
        short_shape(limits.drafting_rows, 1 + limits.draft_tokens, limits.pages, limits));
  for (StepShape& shape : shapes) shape = with_window(shape, limits);
  return shapes;
}

}  // namespace weft
