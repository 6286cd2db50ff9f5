#include "weft/decode/runner.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "weft/base/error.h"
#include "weft/base/stop_signal.h"
#include "weft/quant/quantize.h"

namespace weft {
namespace {

constexpr int64_t kScoredAtOnce = 64;  // Each has a whole vocabulary of logits.
constexpr int kShapeWords = 5;

ModelOptions model_for_decoding(ModelOptions model, const Target& target) {
  // A trainer's weights may come with bfloat16 activations, which the CPU's decoding kernels lack.
  if (!target.has_bfloat16) model.precision.activations = model.logits_operands = DType::kFloat32;
  model.precision.matmuls.reset();
  if (model.pipeline.rank() > 0) fail("decoding has no pipeline, and these weights lie in one");
  return model;
}

// Merging or fetching weights ahead would copy them at every token, and a step of few tokens pays
// more for a further collective than for its bytes.
Target for_decoding(Target target) {
  target.merges_projections = false;
  target.splits_norms = false;
  target.prefetches_gathers = false;
  target.buckets_collectives = false;
  return target;
}

NumberFormat cache_format(const RunnerOptions& options, const Target& target,
                          NumberFormat of_weights) {
  const bool may_round = target.has_bfloat16 || of_weights != NumberFormat::kFloat32;
  return options.quantized_format.value_or(
      may_round && options.allows_bfloat16 ? NumberFormat::kBFloat16 : NumberFormat::kFloat32);
}

// A length that nobody asked for must neither run out of memory, nor slow a back end whose every
// step attends over a whole row. Attention's working memory grows with it too.
int64_t affordable_length(int64_t context, int64_t cache_tokens, const Target& target) {
  constexpr int64_t kShortest = 2048;
  constexpr int64_t kLongestPlainRow = 8192;
  const int64_t longest = target.has_decoding_kernels ? context : kLongestPlainRow;
  return std::min({context, longest, std::max(cache_tokens / 4, kShortest)});
}

// Wastes at most an eighth, with eight sizes for each doubling.
int64_t rounded_size(int64_t size, int64_t least_unit) {
  return round_up(size, std::max<int64_t>(least_unit, std::bit_floor<uint64_t>(size) / 8));
}

// A tile has 6 rows with AVX2, and 8 with AVX-512.
int64_t in_whole_tiles(int64_t rows) { return rows <= 6 ? rows : round_up(rows, 24); }

}  // namespace

WeightLayout decoding_layout(DecodingLayoutOptions options, const Target& target,
                             const Checkpoint* checkpoint) {
  const ModelOptions model = model_for_decoding(std::move(options.model), target);
  options.sharding.offloads_parameters = false;
  const Placement placement(Sharding(options.sharding, for_decoding(target)), parameters_of(model));
  const bool is_quantized = checkpoint != nullptr && checkpoint->is_quantized();
  const auto format_of = [&](const Parameter& parameter) -> std::optional<NumberFormat> {
    if (!is_quantized) return format_for(parameter, options.format);
    const auto stored = checkpoint->quantization_of(parameter.layer_name(0));
    return stored ? stored->format : NumberFormat::kFloat32;
  };
  return {model, placement, PackedWeights(placement, format_of, options.narrows_activations)};
}

Runner Runner::load(const DecodingLayoutOptions& layout, const RunnerOptions& options,
                    const Checkpoint& checkpoint, Runtime& runtime, const std::string& name) {
  Weights& weights =
      runtime.add_weights(name, decoding_layout(layout, runtime.backend().target(), &checkpoint));
  Runner runner(options, weights);
  weights.load(checkpoint);
  return runner;
}

Runner::Runner(const RunnerOptions& options, Weights& weights)
    : weights_(weights),
      backend_(weights.runtime().backend()),
      processes_(weights.runtime().processes()),
      model_(model_for_decoding(weights.layout().model, backend_.target())),
      traits_(traits_of(model_, options.max_length)),
      sharding_(weights.layout().placement.sharding().options(), for_decoding(backend_.target()),
                traits_),
      cache_{1, round_up(options.page_tokens, kLineWords), options.batch_slots,
             cache_format(options, backend_.target(), weights.layout().matrices.narrowest()),
             options.scales_each_head},
      chunk_(options.prefill_chunk),
      max_length_(options.max_length) {
  size_cache(options);
  chunk_ = std::min(chunk_, max_length_);
  const int64_t pages = ceil_div(max_length_, cache_.page_tokens);
  std::vector<Program> largest;
  std::vector<StepShape> shapes = {shape_for(cache_.batch_slots, 1, pages, LogitsMode::kLastLogits),
                                   shape_for(1, chunk_, pages, LogitsMode::kLastLogits)};
  if (const std::optional<VisionOptions>& vision = model_.vision)
    shapes.push_back(shape_for(1, vision->geometry.tokens(), pages, LogitsMode::kLastLogits,
                               vision->geometry.values()));
  for (const StepShape& shape : shapes) {
    largest.push_back(program(shape));
    need_.add(largest.back(), *(executables_[shape] = backend_.compile(largest.back())));
  }
  need_.require_fits(
      weights.runtime().available_bytes({&weights}),
      "These keys would help: weight_dtype=bfloat16, quantization=int8, quantize_kvcache=true; a "
      "smaller max_target_length, pagedattn_num_pages or prefill_chunk_size.");
  for (const Program& one : largest) allocate_for(one);
}

void Runner::allocate_for(const Program& program) {
  weights_.lend(program, buffers_);
  weights_.runtime().allocate_missing(program, buffers_);
}

// Unless the options say otherwise, every batch slot can have a whole row, as far as memory allows.
void Runner::size_cache(const RunnerOptions& options) {
  constexpr double kUsableShare = 0.8;  // Of what the weights leave.
  const Program smallest = program({1, 1, 1, LogitsMode::kLastLogits});
  int64_t slots_in_page = 1;
  for (const auto& [name, type] : smallest.buffer_types()) {
    if (type.dtype != DType::kInt32 || !contains(smallest.output_names(), name)) continue;
    page_bytes_ += type.bytes();
    slots_in_page = std::max(slots_in_page, type.shape[0].size * type.shape[1].size);
  }
  const auto own_pages = [&](int64_t asked) {
    return ceil_div(checked_product(asked, options.page_tokens), cache_.page_tokens);
  };
  const int64_t countable = std::numeric_limits<int32_t>::max() / slots_in_page;
  const auto left = static_cast<double>(processes_.minimum(std::max<int64_t>(
      0, weights_.runtime().available_bytes({&weights_}) - smallest.device_bytes())));
  const int64_t fitting = std::min(
      countable, static_cast<int64_t>(kUsableShare * left) / std::max<int64_t>(1, page_bytes_));
  if (options.may_shorten)
    max_length_ = affordable_length(max_length_, fitting * cache_.page_tokens, sharding_.target());
  const int64_t row = ceil_div(max_length_, cache_.page_tokens);
  if (cache_.batch_slots == 1) {
    cache_.pages = row;
  } else if (options.pages) {
    cache_.pages = std::max<int64_t>(1, own_pages(*options.pages));
  } else {
    cache_.pages = std::clamp(fitting, row, row * cache_.batch_slots);
  }
  if (cache_.pages > countable) {
    fail("a cache has at most {} tokens; lower max_target_length or pagedattn_num_pages",
         countable * cache_.page_tokens);
  }
  if (cache_.batch_slots > 1)
    max_length_ =
        std::min(max_length_, std::min(cache_.pages, own_pages(options.most_request_pages)) *
                                  cache_.page_tokens);
}

int64_t Runner::longest_step(LogitsMode mode) const {
  return mode == LogitsMode::kAllLogits ? std::min(chunk_, kScoredAtOnce) : chunk_;
}

RowStep Runner::next_step(std::span<const int32_t> tokens, const PlacedTiles& tiles, int64_t start,
                          LogitsMode mode) const {
  const auto tile = std::ranges::lower_bound(tiles, start, {}, &PlacedTile::start);
  if (tile != tiles.end() && tile->start == start)
    return {.tokens = tokens.subspan(start, model_.vision.value().geometry.tokens()),
            .start = start,
            .pixels = *tile->pixels};
  const int64_t end =
      tile == tiles.end() ? std::ssize(tokens) : std::min(std::ssize(tokens), tile->start);
  return {tokens.subspan(start, std::min(end - start, longest_step(mode))), start};
}

std::string Runner::description() const {
  const NumberFormat weights = weights_.layout().matrices.narrowest();
  const Mesh& mesh = sharding_.mesh();
  return fmt::format("{}{}: {} weights, {} pages of {} tokens in {}, {} of memory on each device",
                     backend_.description(), mesh.devices() > 1 ? ", mesh " + mesh.to_string() : "",
                     facts_of(weights).name, cache_.pages, cache_.page_tokens,
                     facts_of(cache_.format).name, format_bytes(need_.total_bytes()));
}

// Where compiling is slow, or a sum's order could depend on the sizes, each kind of step has one.
StepShape Runner::shape_for(int64_t rows, int64_t length, int64_t pages, LogitsMode mode,
                            int64_t pixels) const {
  constexpr int64_t kLengthUnit = 8;
  const int64_t most_pages = ceil_div(max_length_, cache_.page_tokens);
  StepShape shape = length == 1 && mode == LogitsMode::kLastLogits
                        ? StepShape{cache_.batch_slots, 1, most_pages, mode}
                        : StepShape{1, longest_step(mode), most_pages, mode};
  if (pixels > 0) shape = {1, length, most_pages, mode, pixels};
  if (sharding_.target().needs_whole_row_tiles) shape.rows = in_whole_tiles(shape.rows);
  if (!sharding_.target().has_decoding_kernels) return shape;
  shape.rows = std::min(shape.rows, rounded_size(rows, 1));
  if (mode == LogitsMode::kLastLogits)
    shape.length = std::min(shape.length, rounded_size(length, kLengthUnit));
  while (shape.pages >= 4 * std::max<int64_t>(pages, 4)) shape.pages = ceil_div(shape.pages, 4);
  return shape;
}

Program Runner::program(const StepShape& shape) const {
  return decoding_program(model_, sharding_, weights_.layout(), cache_, shape);
}

std::span<const float> Runner::run(std::span<const RowStep> rows, LogitsMode mode) {
  const int64_t count = std::ssize(rows[0].tokens);
  int64_t longest = 0;
  for (const RowStep& row : rows) longest = std::max(longest, row.start + count);
  const StepShape shape = shape_for(std::ssize(rows), count, ceil_div(longest, cache_.page_tokens),
                                    mode, std::ssize(rows[0].pixels));
  if (longest > max_length_ || count > shape.length || std::ssize(rows) > shape.rows)
    fail("a step of {} rows of {} tokens, up to position {}, is too large", rows.size(), count,
         longest);

  std::vector<int32_t> feed(shape.feed_size());
  feed[0] = static_cast<int32_t>(count);
  int32_t* const lengths = &feed[1];
  int32_t* const batch_slots = lengths + shape.rows;
  int32_t* const tokens = batch_slots + shape.rows;
  int32_t* const slots = tokens + shape.rows * shape.length;
  int32_t* const pages = slots + shape.rows * shape.length;
  std::fill(batch_slots, tokens, -1);
  std::fill(slots, pages, -1);
  std::ranges::copy(rows[0].pixels, feed.end() - shape.pixels);
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const RowStep& row = rows[i];
    lengths[i] = static_cast<int32_t>(row.start + count);
    batch_slots[i] = row.batch_slot;
    std::ranges::copy(row.tokens, tokens + i * shape.length);
    std::copy_n(row.pages.begin(), ceil_div(lengths[i], cache_.page_tokens),
                pages + i * shape.pages);
    for (int64_t at = row.start; at < lengths[i]; ++at)
      slots[i * shape.length + at - row.start] = static_cast<int32_t>(
          row.pages[at / cache_.page_tokens] * cache_.page_tokens + at % cache_.page_tokens);
  }
  if (processes_.size() > 1) {
    std::vector<int32_t> message = feed;
    for (const int64_t word :
         {shape.rows, shape.length, shape.pages, static_cast<int64_t>(shape.mode), shape.pixels})
      message.push_back(static_cast<int32_t>(word));
    announce(message);
  }
  processes_.guard([&] { execute(shape, feed); });

  const int64_t size =
      std::ssize(rows) * (mode == LogitsMode::kAllLogits ? count : 1) * model_.vocab;
  if (std::ssize(logits_) < size) logits_.resize(size);
  const std::span logits(logits_.data(), size);
  buffers_.at(shape.logits_buffer())->read(0, 0, std::as_writable_bytes(logits));
  return logits;
}

void Runner::execute(const StepShape& shape, const std::vector<int32_t>& feed) {
  if (!executables_.contains(shape)) {
    const Program fresh = program(shape);
    allocate_for(fresh);
    executables_.emplace(shape, backend_.compile(fresh));
  }
  for (int device = 0; device < std::ssize(backend_.local_devices()); ++device)
    buffers_.at(shape.feed_buffer())->assign(feed, device);
  executables_.at(shape)->run(buffers_);
}

std::vector<int32_t> Runner::announce(const std::vector<int32_t>& message) {
  std::string bytes(message.size() * sizeof(int32_t), '\0');
  std::ranges::copy(std::as_bytes(std::span(message)), reinterpret_cast<std::byte*>(bytes.data()));
  bytes = processes_.all_gather(Channel::kMain, bytes)[0];
  std::vector<int32_t> heard(bytes.size() / sizeof(int32_t));
  std::ranges::copy(bytes, reinterpret_cast<char*>(heard.data()));
  return heard;
}

void Runner::follow() {
  const StopSignal ignored;  // The first process says when to stop.
  for (std::vector<int32_t> feed; (feed = announce({})).size() != 1;) {
    if (feed.empty()) continue;
    const auto words = feed.end() - kShapeWords;
    const StepShape shape = {words[0], words[1], words[2], static_cast<LogitsMode>(words[3]),
                             words[4]};
    feed.erase(words, feed.end());
    execute(shape, feed);
  }
}

}  // namespace weft
