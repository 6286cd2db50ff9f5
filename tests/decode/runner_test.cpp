// The paged cache, batches of rows, meshes, and narrow weights and caches.
#include <hwy/targets.h>
#include <sched.h>

#include <cmath>
#include <iostream>
#include <numeric>

#include "support/backends.h"
#include "support/decoding.h"
#include "support/errors.h"
#include "support/families.h"
#include "support/meshes.h"
#include "support/tags.h"
#include "weft/backend/cpu/simd/kernels.h"
#include "weft/backend/cpu/simd/narrow.h"
#include "weft/graph/ops.h"
#include "weft/job/decoding.h"
#include "weft/job/options/backend.h"

namespace weft::testing {
namespace {

constexpr const char* kPages =
    " max_target_length=150 prefill_chunk_size=64 pagedattn_tokens_per_page=16 ";

class Cache : public ::testing::TestWithParam<FamilyCase> {
 protected:
  static std::string keys() { return tiny(GetParam().keys + " capacity_factor=-1"); }

  TempDir dir_;
};

ON_XLA("gemma2", "qwen3_next");
TEST_P(Cache, GivesTheLogitsOfAWholePass) {
  const Tokens tokens = document(150);
  Values whole;
  {
    const WithBackend cpu("");
    Trainee trainee(keys());
    trainee.stir().save_weights(dir_.path("weights"));
    whole = trainee.logits(batch_of({{tokens}}, 150));
  }
  Decoding decoding(keys() + kPages, dir_.path("weights"));
  Prefiller generator(decoding.runner);
  int64_t fed = 0;
  for (const int64_t count : {70, 1, 1, 65, 2, 10, 1}) {
    const Values logits = generator.feed({tokens.begin() + fed, tokens.begin() + fed + count});
    fed += count;
    EXPECT_LT(relative_error(logits, rows_of(whole, fed - 1, 1)), 1e-5) << "after " << fed;
  }
  Values all;
  for_each_logits(decoding.runner, tokens, {},
                  [&](int64_t /*index*/, std::span<const float> logits) {
                    all.insert(all.end(), logits.begin(), logits.end());
                  });
  EXPECT_LT(relative_error(all, whole), 1e-5);
}

void expect_the_same_bits_alone(const std::string& keys, const std::string& weights, int32_t rows) {
  SCOPED_TRACE(keys);
  Decoding decoding(keys + kPages + "batch_invariant=true", weights, rows);
  const auto prompt = [](int32_t row) { return document(2 + row * 11, row); };
  const Tokens next = {7};
  std::vector<Values> alone;
  for (int32_t row = 0; row < rows; ++row) {
    Prefiller generator(decoding.runner);
    generator.feed(prompt(row));
    alone.push_back(generator.feed(next));
  }

  std::vector<Tokens> pages(rows);
  std::vector<RowStep> batch;
  for (int32_t row = 0; row < rows; ++row) {
    for (int32_t page = 9; page >= 0; --page) pages[row].push_back(page * rows + row);
    const Tokens tokens = prompt(row);
    for (int64_t start = 0; start < std::ssize(tokens); start += 64) {
      const RowStep chunk = {
          std::span(tokens).subspan(start, std::min<int64_t>(64, std::ssize(tokens) - start)),
          start, pages[row], rows - 1 - row};
      decoding.runner.run({&chunk, 1});
    }
    batch.push_back({next, std::ssize(tokens), pages[row], rows - 1 - row});
  }
  const std::span<const float> logits = decoding.runner.run(batch);
  for (int32_t row = 0; row < rows; ++row)
    EXPECT_TRUE(rows_of({logits.begin(), logits.end()}, row, 1) == alone[row]) << row;
}

ON_XLA("gemma2", "mixtral");
TEST_P(Cache, ARowHasTheSameBitsInAnyBatchSlotAndPages) {
  expect_the_same_bits_alone(keys(), stirred_weights(keys(), dir_.path("weights")), 13);
}

ON_XLA();
TEST(Batches, ARowHasTheSameBitsOnEitherSideOfAMatmulsTile) {
  const TempDir dir;
  const std::string weights = stirred_weights(tiny(""), dir.path("weights"));
  for (const int32_t rows : {6, 8, 9}) expect_the_same_bits_alone(tiny(""), weights, rows);
}

// Two prefill chunks, a decoded token and a draft, of which only some tokens want their logits.
ON_XLA();
TEST(Batches, AStepMayMixAnyRows) {
  const TempDir dir;
  const Tokens tokens = document(150);
  Values whole;
  {
    const WithBackend cpu("");
    Trainee trainee(tiny(""));
    trainee.stir().save_weights(dir.path("weights"));
    whole = trainee.logits(batch_of({{tokens}}, 150));
  }
  Decoding decoding(tiny(kPages), dir.path("weights"), 4);
  EXPECT_EQ(decoding.runner.has_flat_steps(),
            decoding.runtime.backend().target().has_decoding_kernels);
  const std::vector<Tokens> pages = {{0, 4}, {1, 5}, {2, 6}, {3, 7}};
  const auto row_of = [&](int32_t row, int64_t start, int64_t count, int64_t logits) {
    return RowStep{std::span(tokens).subspan(start, count), start, pages[row], row, {}, logits};
  };
  int64_t checked = 0;
  for (const std::vector<RowStep>& rows :
       {std::vector{row_of(0, 0, 20, 0), row_of(1, 0, 14, 1), row_of(2, 0, 5, 0)},
        {row_of(0, 20, 1, 1), row_of(1, 14, 4, 4), row_of(2, 5, 25, 1), row_of(3, 0, 9, 2)}}) {
    decoding.runner.step(rows, [&](size_t i, const Logits& logits) {
      const int64_t first = rows[i].start + std::ssize(rows[i].tokens) - rows[i].logits;
      for (int64_t k = 0; k < rows[i].logits; ++k, ++checked) {
        const std::span<const float> own = logits.after(k).all();
        EXPECT_LT(relative_error({own.begin(), own.end()}, rows_of(whole, first + k, 1)), 1e-5);
        const Candidates best = logits.after(k).candidates();
        EXPECT_EQ(best.tokens.empty(), decoding.runner.has_flat_steps());
        Values sorted(own.begin(), own.end());
        std::ranges::sort(sorted, std::greater());
        for (size_t rank = 0; rank < best.tokens.size(); ++rank) {
          EXPECT_EQ(best.logits[rank], sorted[rank]);
          EXPECT_EQ(own[static_cast<size_t>(best.tokens[rank])], sorted[rank]);
        }
      }
    });
  }
  EXPECT_EQ(checked, 9);
}

TEST(Batches, AStepsShapeDoesNotDependOnTheServersSize) {
  const Tokens tokens = document(20);
  const Tokens pages = {3};
  const auto shapes = [&](Packing packing, int64_t batch_slots, int64_t row_pages) {
    const StepLimits limits = {packing, batch_slots, 256, row_pages, 32, 0, batch_slots};
    const std::vector<RowStep> rows = {{tokens, 0, pages}, {std::span(tokens).last(1), 20, pages}};
    std::vector<StepShape> all;
    for (const Pass& pass : plan_passes(rows, limits)) all.push_back(pass.shape);
    return all;
  };
  EXPECT_TRUE(shapes(Packing::kFewSizes, 32, 256) == shapes(Packing::kFewSizes, 1, 4));
  EXPECT_TRUE(shapes(Packing::kFlat, 32, 256) == std::vector<StepShape>({{22, 1, 16, 2}}));
  EXPECT_TRUE(shapes(Packing::kPadded, 32, 256) ==
              std::vector<StepShape>({{1, 256, 256, 1}, {32, 1, 256, 32}}));
}

INSTANTIATE_TEST_SUITE_P(
    Of, Cache, ::testing::ValuesIn([] {
      std::vector<FamilyCase> cases = family_cases();
      cases.push_back({"llama3", 2, 1, " rope_type=llama3.1 "});
      cases.push_back({"tied", 2, 1, " decoder_block=default logits_via_embedding=true "});
      cases.push_back({"simple", 2, 1, " decoder_block=simple "});
      return cases;
    }()),
    [](const auto& one) { return one.param.name; });

struct MeshCase {
  std::string layout;
  std::string family;
  std::string formats;
};

std::ostream& operator<<(std::ostream& out, const MeshCase& one) {
  return out << one.layout << ' ' << one.family << ' ' << one.formats;
}

class DecodingMeshes : public ::testing::TestWithParam<MeshCase> {};

int64_t bytes_of(const Runner& runner, std::string_view group) {
  int64_t bytes = 0;
  for (const auto& [name, buffer] : runner.buffers())
    bytes += name.starts_with(group) ? buffer->type().bytes() : 0;
  return bytes;
}

SUITE_THREADED(DecodingMeshes, "autoregressive=2  quantization=int4");

ON_XLA("autoregressive=2  quantization=int4", "mixtral");
TEST_P(DecodingMeshes, GiveOneDevicesLogits) {
  const TempDir dir;
  const std::string model = tiny((GetParam().family.empty() ? "" : family_keys(GetParam().family)) +
                                 " base_mlp_dim=96 capacity_factor=-1");
  const std::string weights = stirred_weights(model, dir.path("weights"));
  const std::string keys = model + kPages + GetParam().formats;
  Decoding sharded(keys + on_mesh(GetParam().layout, 8) + " sharding_tolerance=1", weights, 3);
  const WithBackend cpu("");
  Decoding one(keys, weights, 3);
  EXPECT_LT(relative_error(sharded.sample_logits(), one.sample_logits()), 2e-5);
  if (GetParam().layout != "tensor=2") return;
  EXPECT_EQ(2 * bytes_of(sharded.runner, "state/") <= bytes_of(one.runner, "state/"),
            GetParam().family.empty());
}

INSTANTIATE_TEST_SUITE_P(Of, DecodingMeshes,
                         ::testing::ValuesIn(std::vector<MeshCase>{
                             {"tensor=2", "", "quantization=int8"},
                             {"autoregressive=2", "", "quantization=int4"},
                             {"tensor=4", "", "quantization=int4"},
                             {"expert=2 tensor=2", "mixtral", "quantization=int8"},
                             {"tensor=3", "", "quantization=int8"},
                             {"fsdp=2 data=2", "gemma3", "quantization=int4"},
                             {"expert=4", "gpt_oss", ""},
                             {"tensor=2", "deepseek3", ""},
                             {"autoregressive=2 expert=2", "qwen3_next", ""},
                             {"tensor=2 autoregressive=2", "gpt3", "quantization=int8"},
                             {"context=2 tensor_sequence=2", "", ""},
                             {"autoregressive=2", "moba", ""}}));

class Narrow : public ::testing::Test {
 protected:
  // No size is a multiple of a panel, and heads are wider than a strip.
  const std::string model_ = tiny(
      "base_emb_dim=72 base_mlp_dim=150 head_dim=84 base_num_query_heads=6 "
      "logits_via_embedding=true");
  TempDir dir_;
  const std::string weights_ = stirred_weights(model_, dir_.path("weights"));

  Values logits(const std::string& keys, CpuOptions options = {}) const {
    return Decoding(model_ + kPages + keys, weights_, 1, options).sample_logits();
  }

  Values after_chunks(const std::string& keys, int64_t size) const {
    Decoding decoding(fmt::format("{}{}{} prefill_chunk_size={}", model_, keys, kPages, size),
                      weights_);
    return Prefiller(decoding.runner).feed(document(150));
  }
};

// One layer, so that few values can fall on the other side of a code's edge.
ON_XLA();
TEST_F(Narrow, EveryInstructionSetMatchesTheDefinitions) {
  const std::string model = model_ + " base_num_decoder_layers=1 ";
  const std::string weights = stirred_weights(model, dir_.path("one layer"));
  for (const char* keys : {"", "quantization=int8 quantize_kvcache=true",
                           "quantization=int4 quantize_kvcache=true kv_quant_dtype=int4",
                           "quantize_kvcache=true kv_quant_dtype=fp8 kv_quant_axis=dkv"}) {
    const auto run = [&](CpuOptions options) {
      return Decoding(model + kPages + keys, weights, 1, options).sample_logits();
    };
    const Values plain = run({.plain = true});
    for (const int64_t target : cpu::each_simd_target()) {
      hwy::SetSupportedTargetsForTest(target);
      EXPECT_LT(relative_error(run({}), plain), 1e-4) << keys << " on " << cpu::simd().target;
      hwy::SetSupportedTargetsForTest(0);
      if (!is_on_cpu_backend()) break;
    }
  }
}

TEST_F(Narrow, EachNumberOfRowsHasItsKernelAndTheSameBits) {
  for (const char* keys : {"", " weight_dtype=bfloat16 dtype=bfloat16",
                           " quantization=int8 quantize_kvcache=true", " quantization=int4"}) {
    for (const int64_t target : cpu::each_simd_target()) {
      hwy::SetSupportedTargetsForTest(target);
      for (int32_t rows = 2; rows <= 5; ++rows)
        expect_the_same_bits_alone(model_ + keys, weights_, rows);
      hwy::SetSupportedTargetsForTest(0);
    }
    EXPECT_TRUE(after_chunks(keys, 150) == after_chunks(keys, 40)) << keys;
  }
}

// The logits move, and by no more than a few of the format's steps. The test above is the exact
// one.
TEST_F(Narrow, FormatsStayNearFloat32) {
  const Values exact = logits("");
  for (const auto& [keys, step] : std::vector<std::pair<std::string, double>>{
           {"weight_dtype=bfloat16", 0x1p-8},
           {"weight_dtype=bfloat16 dtype=bfloat16", 0x1p-8},
           {"quantization=int8", 1.0 / 127},
           {"quantization=int4", 1.0 / 15},
           {"quantize_kvcache=true", 1.0 / 127},
           {"quantize_kvcache=true kv_quant_dtype=fp8", 1.0 / 16},
           {"quantize_kvcache=true kv_quant_dtype=int4 kv_quant_axis=dkv", 1.0 / 14}}) {
    const double error = relative_error(logits(keys), exact);
    EXPECT_LT(error, 6 * step) << keys;
    EXPECT_GT(error, step / 6) << keys;
  }
}

// A decode step of one row, whose single write XLA is the most likely to repeat in a copy.
Program step_program(const Config& config, const Target& target, const CacheOptions& cache) {
  const WeightLayout layout = decoding_layout(decoding_layout_options(config, target), target);
  return decoding_program(layout.model, layout.placement.sharding(), layout, cache, {1, 1, 4, 1},
                          {});
}

ON_XLA();
TEST_F(Narrow, AStepHoldsNoCopyOfThePool) {
  for (const char* keys : {"", "weight_dtype=bfloat16 dtype=bfloat16"}) {
    Decoding decoding(model_ + kPages + "prefill_chunk_size=1 " + keys, weights_);
    Backend& backend = decoding.runtime.backend();
    CacheOptions cache = decoding.runner.cache();
    cache.pages = 10000;
    EXPECT_LT(
        backend.compile(step_program(decoding.config, backend.target(), cache))->workspace().bytes,
        cache.pages * decoding.runner.page_bytes() / 10)
        << keys;
  }
}

// It has a process of its own, since plugins never unload.
[[noreturn]] void compile_a_step_for_a_card(const std::string& keys) {
  unshare(CLONE_NEWNET);
  const Config config = config_of(keys + " jax_cache_dir= compile_topology=h100-1");
  const Devices devices = open_compiler(device_request(config), described_devices(config));
  const auto backend = make_backend(devices, backend_options(config, devices), Processes::alone());
  const Program program =
      step_program(config, backend->target(), {10000, 16, 4, NumberFormat::kBFloat16, false, true});
  const TensorType& pool =
      program.buffer_types().at("state/decoder.layers_*.self_attention.cached_key");
  const int64_t workspace = backend->compile(program)->workspace().bytes;
  std::cerr << pool.to_string() << " has " << pool.bytes() << " bytes; the workspace " << workspace;
  std::_Exit(pool.dtype == DType::kBFloat16 && workspace < pool.bytes() / 2 ? 0 : 1);
}

TEST_F(Narrow, NorDoesTheCudaCompilersWithAPoolOfBFloat16) {
  SKIP_WITHOUT_PLUGIN("cuda");
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(compile_a_step_for_a_card(model_ + " weight_dtype=bfloat16 dtype=bfloat16"),
              ::testing::ExitedWithCode(0), "");
}

// Accelerators have that pool, which the CPU plugin can run but only slowly.
ON_XLA();
TEST(Batches, APoolOfBFloat16GivesBackItsTokensRounded) {
  const Config config = config_of(tiny("") + backend_keys());
  Runtime runtime(test_backend(config));
  if (runtime.backend().target().has_decoding_kernels) GTEST_SKIP() << "it is for XLA";
  const CacheLayout layout = {NumberFormat::kBFloat16, 2, true};
  const Shape tokens = {kBatch(1), kLength(2)};
  const Shape heads = tokens + Shape{kKvHeads(1)};
  const Tensor pool = emit(
      op::CacheWrite{{}, layout},
      {input("pool", {DType::kBFloat16, {kPoolPages(3), kPageTokens(16), kKvHeads(1), kMlp(2)}}),
       constant({DType::kFloat32, heads + Shape{kHeadDim(2)}}, {1, 2.001, -3, 257.5}),
       broadcast_to(scalar(1), heads), constant({DType::kInt32, tokens}, {33, 32})})[0];
  const Tensor read = emit(op::CacheRead{{}, layout, kKvLength, kHeadDim, DType::kFloat32},
                           {pool, constant({DType::kInt32, {kBatch(1), kRowPages(1)}}, {2}),
                            constant({DType::kInt32, {kBatch(1)}}, {2})})[0];
  Buffers buffers;
  runtime.run_once(Program({{"pool", pool}, {"read", read}}), buffers);
  Values expected = {-3, 258, 1, 2};
  expected.resize(32);
  EXPECT_EQ(buffers.at("read")->values<float>(), expected);
}

TEST_F(Narrow, ActivationsAreNarrowedByDefaultAndKeepTheirBitsInAnyBatch) {
  for (const auto& [format, keys] : {std::pair(NumberFormat::kBFloat16, " weight_dtype=bfloat16"),
                                     std::pair(NumberFormat::kInt8, " quantization=int8"),
                                     std::pair(NumberFormat::kInt4, " quantization=int4")}) {
    const std::string by_default = keys + std::string(" dtype=bfloat16");
    const Values in_float32 = logits(keys);
    const Values exact = logits(by_default);
    const WithBackend cpu("backend=cpu matmul_precision=default");
    EXPECT_TRUE(logits(keys) == in_float32) << keys;
    const double error = relative_error(logits(by_default), exact);
    EXPECT_LT(error, 6 * (is_integer(format) ? 1.0 / 127 : 0x1p-8)) << keys;
    EXPECT_EQ(error == 0, cpu::narrow_kernels({format}).empty()) << keys;

    expect_the_same_bits_alone(model_ + by_default, weights_, 7);
    EXPECT_TRUE(after_chunks(by_default, 150) == after_chunks(by_default, 40)) << keys;
  }
}

TEST(NarrowExperts, TakeQuantizedActivationsToo) {
  const TempDir dir;
  // Every expert is chosen, so that rounding cannot change the routing.
  const std::string model =
      tiny(family_keys("mixtral") + " capacity_factor=-1 num_experts=3 num_experts_per_tok=3");
  const std::string weights = stirred_weights(model, dir.path("weights"));
  const auto logits = [&](const char* precision) {
    const WithBackend cpu(std::string("backend=cpu matmul_precision=") + precision);
    return Decoding(model + kPages + "quantization=int8 dtype=bfloat16", weights).sample_logits();
  };
  EXPECT_LT(relative_error(logits("default"), logits("highest")), 6.0 / 127);
}

TEST_F(Narrow, WhatAPageHeldBeforeChangesNothing) {
  for (const char* keys : {"", "quantize_kvcache=true"}) {
    Decoding decoding(model_ + kPages + keys, weights_);
    const Values clean = decoding.sample_logits();
    for (const auto& [name, buffer] : decoding.runner.buffers()) {
      if (name.starts_with("state/")) buffer->assign(Values(buffer->type().shape.elements(), NAN));
    }
    EXPECT_TRUE(decoding.sample_logits() == clean) << keys;
  }
}

TEST_F(Narrow, RefusalsNameTheirKeys) {
  EXPECT_THAT(error_of([&] { logits("quantization=fp8"); }), mentions("quantization=fp8", "int8"));
  EXPECT_THAT(error_of([&] {
                checkpoint_to_decode(config_of(
                    tiny("checkpoint_is_quantized=true load_parameters_path=" + weights_)));
              }),
              mentions("checkpoint_is_quantized", "quantization=int8"));
  EXPECT_THAT(error_of([&] { logits(on_mesh("pipeline=2", 8)); }), mentions("no pipeline"));
  EXPECT_THAT(error_of([&] { logits("memory_limit_bytes=1000", {.memory_limit = 1000}); }),
              mentions("quantize_kvcache"));
}

}  // namespace
}  // namespace weft::testing
