// Attention as calls of cuDNN, run by a model of those calls, against the plain definition.
#include <gmock/gmock.h>

#include <set>

#include "cudnn_model.h"
#include "support/doctored.h"
#include "support/errors.h"
#include "support/learning.h"
#include "support/meshes.h"
#include "support/tags.h"
#include "weft/backend/xla/attention_check.h"
#include "weft/backend/xla/cudnn/attention.h"
#include "weft/backend/xla/machine.h"
#include "weft/graph/composites.h"
#include "weft/job/options/backend.h"
#include "weft/nn/sequence.h"
#include "weft/plan/operation_work.h"
#include "weft/plan/simulation.h"

namespace weft::testing {
namespace {

using xla::CudnnForm;

constexpr auto kCudnn = xla::AttentionKernel::kCudnn;

Tensors with_model_of_cudnn(const Node& node, const Tensors& inputs) {
  return node.is<op::Kernel>() ? CudnnModel(node, inputs).results() : emit(node.op, inputs);
}

// Rewrites attention as the XLA back end does, and notes the forms that it took.
Rewriter through_cudnn(const xla::AttentionMethod& method, std::set<CudnnForm>& forms,
                       const Rewriter& model = with_model_of_cudnn) {
  return [method, &forms, model](const Node& node, const Tensors& in) {
    const auto* forward = node.as<op::Attention>();
    const auto* backward = node.as<op::AttentionGrad>();
    if (forward == nullptr && backward == nullptr) return emit(node.op, in);
    const AttentionPattern& pattern = forward != nullptr ? forward->pattern : backward->pattern;
    const RowSplit& split = forward != nullptr ? forward->split : backward->split;
    forms.insert(xla::cudnn_form(
        {in[0].type(), in[1].type(), in[2].shape()[3].size, pattern, split}, method));
    Tensors results = xla::cudnn_attention(in, pattern, split, method);
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = broadcast_to(results[i], node.types[i].shape);
    TensorMap given;
    for (const Tensor& x : in) given[x] = x;
    return replay(results, given, [&](const Node& step, const Tensors& inputs) {
      const auto* scan = step.as<op::Scan>();
      if (scan == nullptr) return model(step, inputs);
      op::Scan loop = *scan;
      loop.body = std::make_shared<const Function>(rewrite_all(*scan->body, model));
      return emit(loop, inputs);
    });
  };
}

// Of any sizes; or as equal as can be, which fills the size classes to their limits.
std::vector<int64_t> document_lengths(Bench& bench, int64_t room, int64_t most) {
  std::vector<int64_t> lengths;
  const bool is_even = bench.between(0, 1) == 0;
  for (int64_t left = bench.between(0, 2) == 0 ? most : bench.between(1, most);
       left > 0 && room > 0; --left) {
    lengths.push_back(is_even || left == 1 ? (room + left - 1) / left
                                           : bench.between(1, std::min(room, 1 + 3 * room / left)));
    room -= lengths.back();
  }
  return lengths;
}

// One attention and its gradient. A split row's queries and keys are any of its runs, in any order.
class RandomAttention {
 public:
  explicit RandomAttention(uint32_t seed) : bench_(seed) {
    const int64_t runs = one_of({1, 1, 2, 4});
    const int64_t run = runs == 1 ? one_of({5, 33, 64, 131}) : one_of({3, 8, 17, 32});
    if (runs > 1) split_ = {runs * run, run};
    pattern_ = {.window = one_of({0, 0, 0, 1, 5, run, run + 3}),
                .chunk = one_of({0, 0, 0, 7, 16, run + 5}),
                .soft_cap = one_in(6) ? 2.0F : 0.0F};
    method_ = {.kernel = kCudnn,
               .max_documents = one_of({0, 1, 1, 2, 3, 5, 16, 17, 32, 32}),
               .compute_capability = one_in(8) ? 8.0 : 9.0,
               .has_padding = !one_in(4),
               .tile = 16,
               .max_elements = runs * run * 64 * one_of({1, 12, 40, 1 << 10})};
    const Dim rows = kBatch(bench_.between(1, 3));
    pack(rows, runs * run);
    const SegmentsAndPositions queries = some_runs(rows, kLength, runs, run);
    const SegmentsAndPositions keys = some_runs(rows, kKvLength, runs, run);
    const bool is_latent = one_in(20);
    const Dim features = kHeadDim(is_latent ? 192 : one_of({16, 8, 6}));
    const Dim of_values = kHeadDim(is_latent ? 128 : one_of({8, 8, 4, 12}));
    const Dim key_heads = kKvHeads(bench_.between(1, 3));
    const Shape of_keys = keys.segments.shape() + Shape{key_heads};
    const Shape heads = {kHeads(key_heads.size * bench_.between(1, 2)), features};
    operands_ = {bench_.uniform(queries.segments.shape() + heads) * (is_latent ? 0.4 : 2),
                 bench_.uniform(of_keys + Shape{features}),
                 bench_.uniform(of_keys + Shape{of_values}),
                 queries.segments,
                 queries.positions,
                 keys.segments,
                 keys.positions};
  }

  std::string complaint(std::set<CudnnForm>& forms) {
    Tensors plain = emit(op::Attention{{}, {}, pattern_, split_}, operands_);
    // As in a ring, the gradient may be given the results over more keys than these.
    const Tensor is_real = less(0, operands_[3]);
    const Tensor more = select(is_real, bench_.uniform(plain[1].shape(), 0, 1), 0);
    Tensors operands = operands_;
    operands.insert(
        operands.end(),
        {broadcast_to(plain[0] + bench_.uniform(plain[0].shape()) * more, plain[0].shape()),
         broadcast_to(select(is_real, maximum(plain[1], -3) + more, plain[1]), plain[1].shape()),
         bench_.uniform(plain[0].shape())});
    if (one_in(3)) operands.push_back(bench_.uniform(plain[1].shape()));
    for (const Tensor& x : emit(op::AttentionGrad{{}, {}, pattern_, split_}, operands))
      plain.push_back(x);
    // Or kSeesNothing would set the scale of the errors.
    plain[1] = select(less(plain[1], kSeesNothing / 2), -9, plain[1]);
    const std::vector<Values> expected = bench_.run_all(plain, {.plain = true});
    const std::vector<Values> actual =
        bench_.run_all(replay(plain, {}, through_cudnn(method_, forms)));
    for (size_t i = 0; i < expected.size(); ++i) {
      const double error = relative_error(actual[i], expected[i], 1);
      if (error < 64 * 0x1p-23) continue;
      return fmt::format(
          "result {} is off by {}: {} by {}, run {}, window {}, chunk {}, {} documents", i, error,
          operands[0].shape().to_string(), operands[2].shape().to_string(), split_.run,
          pattern_.window, pattern_.chunk, method_.max_documents);
    }
    return "";
  }

 private:
  bool one_in(int64_t cases) { return bench_.between(1, cases) == 1; }
  int64_t one_of(const std::vector<int64_t>& choices) {
    return choices[bench_.between(0, std::ssize(choices) - 1)];
  }

  void pack(Dim rows, int64_t length) {
    for (int64_t row = 0; row < rows.size; ++row) {
      const int64_t room = method_.has_padding && one_in(2) ? bench_.between(0, length) : length;
      int32_t segment = 0;
      for (const int64_t size :
           document_lengths(bench_, room, method_.max_documents > 0 ? method_.max_documents : 50)) {
        segments_.insert(segments_.end(), size, ++segment);
        for (int32_t position = 0; position < size; ++position) positions_.push_back(position);
      }
      segments_.resize((row + 1) * length);
      positions_.resize(segments_.size());
    }
  }

  SegmentsAndPositions some_runs(Dim rows, Axis length, int64_t runs, int64_t run) {
    std::vector<int64_t> picked;
    for (int64_t index = 0; index < runs; ++index)
      picked.insert(picked.begin() + bench_.between(0, index), index);
    if (one_in(2)) picked.resize(bench_.between(1, runs));
    const auto of_picked = [&](const std::vector<int32_t>& whole) {
      std::vector<int32_t> values;
      for (int64_t row = 0; row < rows.size; ++row) {
        for (const int64_t index : picked)
          std::copy_n(&whole[(row * runs + index) * run], run, std::back_inserter(values));
      }
      return bench_.ints({rows, length(std::ssize(picked) * run)}, values);
    };
    return {of_picked(segments_), of_picked(positions_)};
  }

  Bench bench_;
  AttentionPattern pattern_;
  RowSplit split_;
  xla::AttentionMethod method_;
  std::vector<int32_t> segments_;
  std::vector<int32_t> positions_;
  Tensors operands_;
};

class Cudnn : public ::testing::Test {
 protected:
  static xla::AttentionTypes types_of(int64_t rows, int64_t queries, int64_t keys,
                                      const AttentionPattern& pattern = {},
                                      const RowSplit& split = {}) {
    return {{DType::kFloat32, {kBatch(rows), kLength(queries), kHeads(4), kHeadDim(8)}},
            {DType::kFloat32, {kBatch(rows), kKvLength(keys), kKvHeads(2), kHeadDim(8)}},
            8,
            pattern,
            split};
  }

  static plan::Run simulated(const std::string& keys) {
    const plan::Setup setup(
        {words("model_name=llama3.1-8b override_model_config=true base_num_decoder_layers=1 "
               "compile_topology=h100-8 per_device_batch_size=2 max_target_length=8192 "
               "remat_policy=full " +
               keys)},
        "");
    return plan::trace_run(setup.config(), setup.hardware);
  }

  const WithBackend cpu_{""};
  std::set<CudnnForm> forms_;
};

SWEEP();
TEST_F(Cudnn, MatchesThePlainDefinitionOnRandomPackingsAndPatterns) {
  for_seeds(sweep_cases(50, 100),
            [&](uint32_t seed) { return RandomAttention(seed).complaint(forms_); });
  EXPECT_EQ(forms_.size(), 3);
}

// With n equal documents, the nth longest is as long as it can be.
TEST_F(Cudnn, EachSizeClassHasRoomForItsLongestDocument) {
  const Shape tokens = {kBatch(20), kLength(131)};
  const Tensor segments = quotient(iota(tokens[1]) * (iota(tokens[0]) + 1), 131) + 1;
  const SegmentsAndPositions queries = {segments, iota(tokens[1])};
  const auto of_keys = [](const Tensor& x) { return rename(x, kLength, kKvLength); };
  Bench bench;
  const Tensor x = bench.uniform(tokens + Shape{kHeads(1), kHeadDim(8)});
  const Tensor key = rename(of_keys(x), kHeads, kKvHeads);
  const Tensor plain = attention(x, key, key, queries,
                                 {of_keys(segments), of_keys(queries.positions)}, kAttentionAxes);
  const Tensor actual =
      replay({plain}, {}, through_cudnn({.kernel = kCudnn, .max_documents = 20}, forms_))[0];
  EXPECT_LT(relative_error(bench.run(actual), bench.run_all({plain}, {.plain = true})[0]),
            64 * 0x1p-23);
  EXPECT_EQ(forms_, std::set{CudnnForm::kDocuments});
}

struct MeshCase {
  std::string layout;
  std::string model;
  CudnnForm form;
};

std::ostream& operator<<(std::ostream& out, const MeshCase& example) {
  return out << example.layout << ' ' << example.model;
}

class CudnnOnMeshes : public Cudnn, public ::testing::WithParamInterface<MeshCase> {};

TEST_P(CudnnOnMeshes, TrainsAsOneDeviceOfTheCpuDoes) {
  constexpr int64_t kDocuments = 5;
  const auto losses_and_norms = [](const Config& config, std::unique_ptr<Backend> backend) {
    Trainee trainee(config, std::move(backend));
    Learner& learner = trainee.learner;
    const int64_t length = config.integer("max_target_length");
    Values found;
    for (int step = 0; step < 3; ++step) {
      Bench bench(step);
      std::vector<std::vector<Tokens>> rows(2);
      for (int row = 0; row < 2; ++row) {
        for (const int64_t size : document_lengths(bench, length - row * 9, 1 + 2 * step))
          rows[row].push_back(document(static_cast<int32_t>(size), 37 + row));
      }
      const Metrics metrics = train_step(learner, batch_of(rows, length), step);
      found.insert(found.end(), {static_cast<float>(metrics[metric::kLoss]),
                                 static_cast<float>(metrics[metric::kRawGradientNorm])});
    }
    return found;
  };
  const std::string model = tiny("max_target_length=64 " + GetParam().model);
  const Config config = config_of(model + on_mesh(GetParam().layout, 2));
  const Values actual = losses_and_norms(
      config, std::make_unique<Doctored>(
                  through_cudnn({.kernel = kCudnn, .max_documents = kDocuments, .tile = 8}, forms_),
                  test_backend(config), kDocuments));
  const Values expected = losses_and_norms(config_of(model), test_backend());
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_NEAR(actual[i] / expected[i], 1, 1e-4) << i;
  EXPECT_EQ(forms_, std::set{GetParam().form});
}

constexpr const char* kWindowAndSinks =
    "attention_type=local_sliding sliding_window_size=7 attention_sink=true";
constexpr const char* kRing = " context_parallel_strategy=ring";
constexpr const char* kUnbalanced = " context_parallel_load_balance=false";

INSTANTIATE_TEST_SUITE_P(
    , CudnnOnMeshes,
    ::testing::ValuesIn(std::vector<MeshCase>{
        {"context=4", "", CudnnForm::kRuns},
        {"context=4" + std::string(kUnbalanced), "attention_type=chunk chunk_attn_window_size=24",
         CudnnForm::kRuns},
        {"context=4" + std::string(kRing), kWindowAndSinks, CudnnForm::kRuns},
        {"context=2 fsdp=2" + std::string(kRing) + kUnbalanced, "", CudnnForm::kRuns},
        {"context=4 context_parallel_strategy=ulysses", kWindowAndSinks, CudnnForm::kDocuments},
        {"context=2 context_usp_ulysses=2 context_parallel_strategy=usp", "", CudnnForm::kRuns},
        {"context=2 tensor=2" + std::string(kRing), "base_num_query_heads=3 base_num_kv_heads=1",
         CudnnForm::kRuns},
        {"sequence=2 context=2" + std::string(kRing), "base_num_query_heads=3 base_num_kv_heads=1",
         CudnnForm::kRuns},
        {"pipeline=2 context=2", "", CudnnForm::kRuns},
        {"context=2 expert=2 expert_shard_attention_option=context" + std::string(kRing),
         "decoder_block=mixtral num_experts=4 num_experts_per_tok=2 base_moe_mlp_dim=48",
         CudnnForm::kRuns},
        {"context=2",
         "decoder_block=deepseek base_num_kv_heads=4 q_lora_rank=8 "
         "kv_lora_rank=8 "
         "qk_nope_head_dim=8 qk_rope_head_dim=4 v_head_dim=8 first_num_dense_layers=1 "
         "num_experts=4 "
         "num_experts_per_tok=2 base_moe_mlp_dim=16",
         CudnnForm::kRuns},
        {"context=2 context_parallel_reorder_strategy=striped" + std::string(kRing), "",
         CudnnForm::kTiles},
        {"context=3", "decoder_block=gemma2 sliding_window_size=20 attn_logits_soft_cap=1",
         CudnnForm::kTiles}}));

TEST_F(Cudnn, TheCheckOnTheChipKeepsTheFormAndNoticesEachIgnoredSetting) {
  const xla::AttentionMethod method = {.kernel = kCudnn, .max_documents = 32, .tile = 32};
  const auto outcome = [&](const xla::AttentionTypes& types, const std::string& ignored) {
    Doctored chip(through_cudnn(method, forms_, [&](const Node& node, const Tensors& inputs) {
      Node faulty = node;
      if (auto* kernel = std::get_if<op::Kernel>(&faulty.op)) {
        Json settings = parse_json(kernel->settings);
        settings["cudnn_fmha_backend_config"].erase(ignored);
        kernel->settings = dump_json(settings);
        if (ignored == "cap") kernel->score_function = nullptr;
      }
      return with_model_of_cudnn(faulty, inputs);
    }));
    return error_of([&] { xla::check_attention(chip, *test_backend(), types, method); });
  };
  xla::AttentionTypes sinks = types_of(2, 128, 128, {.window = 127});
  sinks.pulls_logsumexp = true;
  for (const auto& [types, setting] :
       {std::pair(sinks, "sliding_window_length"),
        {types_of(1, 64, 256, {.window = 32}, {256, 32}), "sliding_window_length"},
        {types_of(1, 96, 96, {.soft_cap = 50}), "cap"}}) {
    EXPECT_EQ(outcome(types, ""), "no error");
    EXPECT_THAT(outcome(types, setting), HasSubstr("is off by"));
  }
  EXPECT_EQ(forms_.size(), 3);

  for (const xla::AttentionTypes& types :
       {types_of(2, 8192, 8192, {.window = 4096}), types_of(1, 1 << 26, 1 << 26, {.window = 4096}),
        types_of(1, 32768, 131072, {.window = 4096, .chunk = 8192}, {131072, 16384}),
        types_of(1, 2048, 2048, {.window = 4096}, {8192, 1024})}) {
    const xla::AttentionTypes trial = xla::trial_types(types, method);
    EXPECT_EQ(xla::cudnn_form(trial, xla::trial_method(types, method)),
              xla::cudnn_form(types, method));
    EXPECT_LE(trial.key.shape[1].size, 3072);
    EXPECT_LE(std::max(trial.pattern.window, trial.pattern.chunk), trial.key.shape[1].size / 4);
    EXPECT_EQ(xla::attention_trial(types, method).name(), "attention_check");
  }
}

TEST_F(Cudnn, TheWorkspaceDoesNotGrowWithTheBoundOnDocuments) {
  const auto workspaces = [](int documents, int rows = 2) {
    std::vector<double> found;
    for (const plan::Body& body :
         simulated(fmt::format("dataset_type=grain grain_train_files=unread "
                               "max_segments_per_seq={} per_device_batch_size={}",
                               documents, rows))
             .workload) {
      for (const plan::Task& task : body.tasks) {
        if (task.activity == plan::Activity::kAttention && task.scratch_bytes > 0)
          found.push_back(static_cast<double>(task.scratch_bytes));
      }
    }
    return found;
  };
  // As jax-cuda13-pjrt 0.12.1 and cuDNN 9.19 report them.
  EXPECT_THAT(workspaces(2), ::testing::ElementsAre(::testing::DoubleNear(809503616, 1e5)));
  EXPECT_THAT(workspaces(32), ::testing::ElementsAre(::testing::DoubleNear(872445056, 1e5)));
  EXPECT_THAT(workspaces(1000),
              ::testing::AllOf(::testing::SizeIs(2), ::testing::Each(::testing::Lt(872445056))));
  // Padded to a row for each document, one call's would not be within reach of an int32.
  EXPECT_THAT(workspaces(32, 3), ::testing::SizeIs(2));
  EXPECT_THAT(workspaces(32, 32), ::testing::SizeIs(2 * 3));
}

TEST_F(Cudnn, TheCheckOnTheChipHasTheRunsSizeClasses) {
  const xla::AttentionMethod method = {.kernel = kCudnn, .max_documents = 32};
  for (const auto& [rows, classes] : {std::pair(2, 1), {4, 2}, {16, 3}}) {
    const xla::AttentionTypes types = {
        {DType::kBFloat16, {kBatch(rows), kLength(8192), kHeads(32), kHeadDim(128)}},
        {DType::kBFloat16, {kBatch(rows), kKvLength(8192), kKvHeads(8), kHeadDim(128)}},
        128};
    const Program trial =
        xla::lower(xla::attention_trial(types, method), xla::trial_method(types, method)).program;
    EXPECT_EQ(std::ranges::count_if(schedule(trial.function().outputs),
                                    [](const Tensor& x) { return x.node().is<op::Kernel>(); }),
              2 * classes)
        << rows;
  }
}

// Against two forward passes of 2 matmuls and a gradient of 5, on the lower triangle.
TEST_F(Cudnn, SplitRowsSkipWhatIsMasked) {
  const auto work = [](const std::string& keys) {
    const plan::Workload workload =
        simulated("max_target_length=131072 per_device_batch_size=0.25 ici_context_parallelism=4 " +
                  keys)
            .workload;
    std::vector<double> flops(workload.size());
    for (size_t body = workload.size(); body-- > 0;) {
      for (const plan::Task& task : workload[body].tasks) {
        if (task.activity == plan::Activity::kAttention) flops[body] += plan::flops_of(task);
        if (task.activity == plan::Activity::kLoop)
          flops[body] += static_cast<double>(task.steps) * flops[task.body];
      }
    }
    return flops[0] / (9 * 131072.0 * 131072 * 32 * 128 / 4);
  };
  for (const std::string strategy : {"all_gather", "ring", "ulysses"})
    EXPECT_NEAR(work("context_parallel_strategy=" + strategy), 1, 0.01) << strategy;
  // The last device has 7 of the triangle's 16 parts.
  EXPECT_NEAR(work(kUnbalanced), 7.0 / 4, 0.01);
  EXPECT_NEAR(work("model_name=gemma2-27b sliding_window_size=131072") / 2, 1.05, 0.04);
  EXPECT_NEAR(work("context_parallel_reorder_strategy=striped"), 1.1, 0.05);
}

TEST_F(Cudnn, EachFallBackIsReportedWithItsReasonAndCost) {
  const auto notices = [](const std::string& keys) { return simulated(keys).fallbacks; };
  const auto one_about = [](const char* reason) {
    return ::testing::ElementsAre(mentions("plain form", reason, "times as long"));
  };
  EXPECT_THAT(notices("dtype=float32"), one_about("dtype=bfloat16"));
  EXPECT_THAT(notices("head_dim=512"), one_about("at most 256 features"));
  EXPECT_THAT(notices("head_dim=256 compile_topology=a100-8"), one_about("at most 128 features"));
  EXPECT_THAT(notices("max_target_length=64 compile_topology=v5p-8"), one_about("128 queries"));
  for (const char* keys : {"attention=dot_product", "model_name=gemma2-9b", "attention_sink=true",
                           "compile_topology=a100-8 dataset_type=grain grain_train_files=unread"})
    EXPECT_THAT(notices(keys), ::testing::IsEmpty()) << keys;
}

// It has a process of its own, since plugins never unload.
[[noreturn]] void compile_checks_for_a_card() {
  const Config config = config_of(
      "compile_topology=h100-1 dataset_type=grain grain_train_files=unread "
      "max_segments_per_seq=32");
  const Devices devices = open_compiler(device_request(config), described_devices(config));
  const CompileOptions options = training_compile_options(config);
  const xla::AttentionMethod method = xla::choose_attention(options, devices.traits().value());
  for (const auto& [pattern, split] :
       {std::pair<AttentionPattern, RowSplit>{{.window = 4096, .soft_cap = 50}, {}},
        {{.window = 4096, .chunk = 8192}, {32768, 8192}}}) {
    const xla::AttentionTypes types = {
        {DType::kBFloat16, {kBatch(1), kLength(16384), kHeads(16), kHeadDim(64)}},
        {DType::kBFloat16, {kBatch(1), kKvLength(16384), kKvHeads(8), kHeadDim(64)}},
        64,
        pattern,
        split,
        true};
    make_backend(devices, backend_options(config, devices), Processes::alone())
        ->compile(xla::attention_trial(types, method), options);
  }
  std::_Exit(method.kernel == kCudnn ? 0 : 1);
}

TEST_F(Cudnn, TheRealCompilerTakesTheChecksOfTilesAndRuns) {
  SKIP_WITHOUT_PLUGIN("cuda");
  if (!xla::can_plan_cudnn()) GTEST_SKIP() << "needs cuDNN and the driver's libcuda.so.1";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(compile_checks_for_a_card(), ::testing::ExitedWithCode(0), "");
}

// A run that began without a bound keeps its packing.
TEST_F(Cudnn, RowsWithoutABoundOnDocumentsGetTiles) {
  const Config config = config_of("dataset_type=grain grain_train_files=unread");
  const xla::AttentionMethod method =
      xla::choose_attention(training_compile_options(config), {"cuda", 9});
  EXPECT_EQ(method.kernel, kCudnn);
  EXPECT_EQ(xla::target_of("cuda", method).max_documents, 0);
  EXPECT_EQ(xla::cudnn_form(types_of(1, 4096, 4096), method), CudnnForm::kTiles);
}

}  // namespace
}  // namespace weft::testing
