#include "weft/decode/runner.h"

#include <algorithm>
#include <limits>

#include "weft/base/error.h"
#include "weft/base/stop_signal.h"
#include "weft/decode/adapter_tables.h"
#include "weft/decode/screening.h"
#include "weft/quant/quantize.h"

namespace weft {
namespace {

constexpr int kHeaderWords = 10;  // Of a message to the followers: the runner's number and a shape.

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

// XLA's CPU plugin would convert a whole pool of bfloat16 to float32 and back to write one token.
// So there, as for the CPU's own kernels, those values lie in pairs in int32 words.
bool holds_floats(NumberFormat format, const Backend& backend) {
  if (backend.target().has_decoding_kernels || is_scaled(format)) return false;
  return format == NumberFormat::kFloat32 || backend.device_kind() != "cpu";
}

// A cache with no pages yet. A window that no sequence outgrows needs no pages of its own, and a
// recurrent model's requests reserve all of theirs.
CacheSize empty_cache(const RunnerOptions& options, const ModelOptions& model,
                      const ModelTraits& traits) {
  CacheSize size = {.page_tokens = round_up(options.page_tokens, kLineWords),
                    .pattern = model.attention.pattern,
                    .step_tokens = std::max({std::min(options.prefill_chunk, options.max_length),
                                             1 + options.draft_tokens,
                                             model.vision ? model.vision->geometry.tokens() : 0})};
  if (!size.pattern.is_local() || traits.is_recurrent ||
      size.window_row() >= ceil_div(options.max_length, size.page_tokens))
    size.pattern = {};
  return size;
}

std::string describe_pages(const CacheSize& size, NumberFormat format) {
  std::string pages = fmt::format("{} pages of {} tokens in {}", size.main().pages,
                                  size.page_tokens, facts_of(format).name);
  if (size.window.pages == 0) return pages;
  const AttentionPattern& pattern = size.pattern;
  const std::string window = pattern.window > 0
                                 ? fmt::format("a window of {} tokens", pattern.window)
                                 : fmt::format("chunks of {} tokens", pattern.chunk);
  if (size.has_only_windows()) return fmt::format("{} for {}", pages, window);
  return fmt::format("{}, and {} for the layers with {}", pages, size.window.pages, window);
}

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
                    const Checkpoint& checkpoint, Runtime& runtime, const std::string& name,
                    std::span<const Adapter> adapters) {
  Weights& weights =
      runtime.add_weights(name, decoding_layout(layout, runtime.backend().target(), &checkpoint));
  Runner runner(options, weights, adapters);
  weights.load(checkpoint);
  return runner;
}

Runner::Runner(const RunnerOptions& options, Weights& weights, std::span<const Adapter> adapters)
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
      adapters_(declare_adapter_tables(adapters, weights.layout())),
      prediction_layers_(options.prediction_layers),
      number_(options.number) {
  cache_.holds_floats = holds_floats(cache_.format, backend_);
  const int64_t available = weights.runtime().available_bytes({&weights});
  const std::vector<Program> largest = compile_to_fit(options, available);
  need_.require_fits(
      available,
      "These keys would help: weight_dtype=bfloat16, quantization=int8, quantize_kvcache=true; a "
      "smaller max_target_length, pagedattn_num_pages or prefill_chunk_size.");
  for (const Program& one : largest) allocate_for(one);
  load_adapter_tables(adapters, adapters_, weights, buffers_);
  if (options.screens_head) add_screen(largest[0], available);
}

void Runner::add_screen(const Program& step, int64_t available) {
  if (!sharding_.target().has_decoding_kernels || sharding_.mesh().devices() > 1) return;
  const std::optional<Program> writer = screen_program(step);
  if (!writer) return;
  std::unique_ptr<Executable> executable = backend_.compile(*writer);
  MemoryNeed with_screen = need_;
  with_screen.add(*writer, *executable);
  if (with_screen.total_bytes() > available) return;
  need_ = with_screen;
  allocate_for(*writer);
  write_screen_ = std::move(executable);
}

// A step's working memory is known only once it is compiled, and may take more than the cache left.
std::vector<Program> Runner::compile_to_fit(const RunnerOptions& options, int64_t available) {
  const auto fits = [&] { return processes_.minimum(available - need_.total_bytes()) >= 0; };
  std::vector<Program> largest = compile_largest(options, 0);
  if (fits()) return largest;
  const int64_t other_bytes = need_.total_bytes() - size_.bytes();
  // Windows make a default length long. It shrinks with the cache, and that memory with it.
  if (options.may_shorten && size_.window.pages > 0) {
    largest =
        compile_largest(options, other_bytes - (need_.total_bytes() - need_.buffer_bytes()) / 2);
    if (fits()) return largest;
  }
  return compile_largest(options, other_bytes);
}

std::vector<Program> Runner::compile_largest(const RunnerOptions& options, int64_t other_bytes) {
  size_cache(options, other_bytes);
  limit_steps(options);
  std::vector<StepShape> shapes = largest_shapes(limits_);
  for (int64_t depth = 1; depth <= prediction_layers_; ++depth) {
    for (StepShape shape : largest_shapes(limits_)) {
      shape.depth = depth;
      shapes.push_back(shape);
    }
  }
  if (const std::optional<VisionOptions>& vision = model_.vision)
    shapes.push_back(tile_shape(vision->geometry.tokens(), vision->geometry.values(), limits_));
  need_ = {};
  executables_.clear();
  std::vector<Program> largest;
  for (StepShape& shape : shapes) {
    shape.has_adapters = limits_.has_adapters;
    largest.push_back(program(shape));
    need_.add(largest.back(), *(executables_[shape] = backend_.compile(largest.back())));
  }
  return largest;
}

void Runner::allocate_for(const Program& program) {
  weights_.lend(program, buffers_);
  weights_.runtime().allocate_missing(program, buffers_);
}

Program Runner::smallest_program(int64_t rows, int64_t depth) const {
  return program({.rows = rows,
                  .length = 1,
                  .pages = 1,
                  .logit_rows = rows,
                  .depth = depth,
                  .window_pages = std::min<int64_t>(1, cache_.window_pages),
                  .has_adapters = adapters() > 0});
}

// A program with one page of each kind shows what a page costs.
void Runner::size_cache(const RunnerOptions& options, int64_t other_bytes) {
  size_ = empty_cache(options, model_, traits_);
  cache_.pages = 1;
  cache_.window = size_.pattern;
  cache_.window_pages = size_.pattern.is_local() ? 1 : 0;
  std::map<std::string, TensorType> types;
  for (int64_t depth = 0; depth <= prediction_layers_; ++depth) {
    const Program smallest = smallest_program(1, depth);
    for (const auto& [name, type] : smallest.buffer_types()) {
      if (!smallest.is_on_host(name)) types.emplace(name, type);
    }
  }
  int64_t least_bytes = 0;
  int64_t slots_in_page = 1;
  for (const auto& [name, type] : types) {
    least_bytes += type.bytes();
    if (!type.shape.has(kPoolPages) && !type.shape.has(kWindowPages)) continue;
    (type.shape.has(kPoolPages) ? size_.global : size_.window).page_bytes += type.bytes();
    slots_in_page = std::max(slots_in_page, type.shape[0].size * type.shape[1].size);
  }
  const auto left = static_cast<double>(processes_.minimum(std::max<int64_t>(
      0, weights_.runtime().available_bytes({&weights_}) - std::max(least_bytes, other_bytes))));
  size_ = sized_cache(size_, options,
                      {.bytes = static_cast<int64_t>(options.memory_share * left),
                       .pages = std::numeric_limits<int32_t>::max() / slots_in_page,
                       .gathers = !sharding_.target().has_decoding_kernels});
  cache_.pages = size_.global.pages;
  cache_.window_pages = size_.window.pages;
}

void Runner::limit_steps(const RunnerOptions& options) {
  const Target& target = sharding_.target();
  // Past so many tokens, checking drafts costs more than it can save.
  const int64_t most_checked = std::max<int64_t>(64, 4 * spare_tokens());
  const int64_t draft_tokens = std::min(options.draft_tokens, max_length() - 1);
  limits_ = {.packing = options.pads_steps ? Packing::kPadded : Packing::kFewSizes,
             .batch_slots = cache_.batch_slots,
             .chunk = std::min(options.prefill_chunk, max_length()),
             .pages = ceil_div(max_length(), cache_.page_tokens),
             .page_tokens = cache_.page_tokens,
             .draft_tokens = draft_tokens,
             .drafting_rows =
                 std::clamp<int64_t>(most_checked / (1 + draft_tokens), 1, cache_.batch_slots),
             .needs_whole_tiles = target.needs_whole_row_tiles,
             .needs_logits = !target.has_decoding_kernels || page_bytes() == 0,
             .cache = size_,
             .has_adapters = adapters() > 0};
  if (!target.has_decoding_kernels) return;
  const int64_t rows = sharding_.mesh().devices();
  const bool is_flat = !is_recurrent() && attends_in_place(smallest_program(rows, 0));
  limits_.packing = is_flat ? Packing::kFlat : Packing::kManySizes;
}

int64_t Runner::longest_step(LogitsMode mode) const {
  return mode == LogitsMode::kAllLogits ? limits_.scored_chunk() : limits_.chunk;
}

int64_t Runner::spare_tokens() const { return backend_.device_kind() == "cpu" ? 3 : 64; }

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
  return fmt::format("{}{}: {} weights,\n  {}, {} of memory on each device", backend_.description(),
                     mesh.devices() > 1 ? ", mesh " + mesh.to_string() : "", facts_of(weights).name,
                     describe_pages(size_, cache_.format), format_bytes(need_.total_bytes()));
}

Program Runner::program(const StepShape& shape) const {
  ModelOptions model = model_;
  model.prediction_layers = prediction_layers_;
  const Program step =
      decoding_program(std::move(model), sharding_, weights_.layout(), cache_, shape, adapters_);
  return shape.argmax_vocab > 0
             ? with_screened_head(step, shape.argmax_vocab, model_.logits_soft_cap)
             : step;
}

void Runner::step(std::span<const RowStep> rows, Visitor visit, int64_t depth) {
  for (const RowStep& row : rows) {
    const int64_t count = std::ssize(row.tokens);
    if (row.start + count > max_length() || (count > limits_.longest_row() && row.pixels.empty()))
      fail("a step of {} tokens, from position {}, is too large", count, row.start);
  }
  for (Pass& pass : plan_passes(rows, limits_)) {
    pass.shape.depth = depth;
    if (write_screen_)
      pass.shape.argmax_vocab = screened_vocab(pass, rows, weights_.layout().matrices.narrowest());
    run_pass(pass, visit);
  }
}

std::span<const float> Runner::run(std::span<const RowStep> rows, LogitsMode mode) {
  std::vector<RowStep> wanting(rows.begin(), rows.end());
  std::vector<int64_t> firsts = {0};
  for (RowStep& row : wanting) {
    row.logits = mode == LogitsMode::kAllLogits ? std::ssize(row.tokens) : 1;
    firsts.push_back(firsts.back() + row.logits);
  }
  logits_.resize(firsts.back() * model_.vocab);
  const auto keep = [&](size_t row, const Logits& logits) {
    for (int64_t i = 0; i < wanting[row].logits; ++i)
      std::ranges::copy(logits.after(i).all(), &logits_[(firsts[row] + i) * model_.vocab]);
  };
  if (mode == LogitsMode::kInputs) {
    run_pass(reporting_pass(wanting.at(0), limits_), keep);
  } else {
    step(wanting, keep);
  }
  return logits_;
}

void Runner::run_pass(const Pass& pass, Visitor visit) {
  const StepShape& shape = pass.shape;
  if (processes_.size() > 1) {
    std::vector<int32_t> message;
    for (const int64_t word :
         {int64_t{number_}, shape.rows, shape.length, shape.pages, shape.logit_rows, shape.pixels,
          shape.depth, int64_t{shape.reports_inputs ? 1 : 0}, shape.window_pages,
          int64_t{shape.has_adapters ? 1 : 0}})
      message.push_back(static_cast<int32_t>(word));
    message.insert(message.end(), pass.feed.begin(), pass.feed.end());
    announce(message);
  }
  processes_.guard([&] { execute(shape, pass.feed, pass.members); });

  const Buffer* all = shape.logit_rows > 0 ? buffers_.at(shape.logits_buffer()).get() : nullptr;
  if (!sharding_.target().has_decoding_kernels)
    summaries_ = buffers_.at(shape.summary_buffer())->values<float>();
  const Logits first(all, summaries_, one_row_);
  for (const Pass::Member& member : pass.members) visit(member.row, first.after(member.logit_row));
}

void Runner::execute(const StepShape& shape, const std::vector<int32_t>& feed,
                     std::span<const Pass::Member> members) {
  if (!executables_.contains(shape)) {
    const Program fresh = program(shape);
    allocate_for(fresh);
    executables_.emplace(shape, backend_.compile(fresh));
  }
  if (shape.argmax_vocab > 0 && screened_version_ != weights_.version()) {
    write_screen_->run(buffers_);
    screened_version_ = weights_.version();
  }
  if (shape.argmax_vocab > 0) write_barred_tokens(shape, members, buffers_);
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

void Runner::follow(Runner* draft) {
  const StopSignal ignored;  // The first process says when to stop.
  for (std::vector<int32_t> words; (words = announce({})).size() != 1;) {
    if (words.empty()) continue;
    Runner& runner = draft != nullptr && words[0] == draft->number_ ? *draft : *this;
    runner.execute({words[1], words[2], words[3], words[4], words[5], words[6], words[7] != 0, 0,
                    words[8], words[9] != 0},
                   {words.begin() + kHeaderWords, words.end()});
  }
}

}  // namespace weft
