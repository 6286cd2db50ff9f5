// The work in HLO that is small enough to count by hand.
#include "support/errors.h"
#include "support/files.h"
#include "support/hlo_samples.h"
#include "weft/plan/hlo/dump.h"
#include "weft/plan/hlo/dump_report.h"
#include "weft/plan/report.h"

namespace weft::testing {
namespace {

using plan::Activity;
using plan::Arithmetic;
using plan::Task;

// count, rows, columns, depth
using Matmul = std::tuple<double, int64_t, int64_t, int64_t>;

Matmul sizes_of(const plan::Matmul& product) {
  return {product.count, product.rows, product.columns, product.depth};
}

std::string entry_of(const std::string& body, const std::string& called = "", int devices = 1) {
  return fmt::format("HloModule m, is_scheduled=true, num_partitions={}\n{}\nENTRY e {{\n{}\n}}\n",
                     devices, called, body);
}

class Hlo : public ::testing::Test {
 protected:
  // A GB/s in the memory and on each link, and no losses.
  plan::hlo::PlacedRun place(const std::string& text, const std::string& platform = "cuda",
                             int64_t slices = 1) const {
    const std::string chip =
        dir_.write("chip.yml",
                   "name: chip\nmemory_gib: 1\nmemory_gb_per_second: 1\nmatrix_teraflops: 1\n"
                   "vector_teraops: 1000\nlink_gb_per_second: 1\nnetwork_gb_per_second: 1\n"
                   "hop_microseconds: 0\nnetwork_microseconds: 0\nplatform: " +
                       platform);
    plan::hlo::PlacedRun placed =
        plan::hlo::read_module(text, dir_.path("m.hlo"), {.slices = slices, .hardware_file = chip});
    for (const auto& [key, share] : plan::kEfficiencies)
      placed.hardware.efficiencies.*share = key.ends_with("efficiency") ? 1 : 0;
    return placed;
  }

  Json report(const std::string& text) const {
    const auto [run, hardware] = place(text);
    return report_json(run, hardware, plan::Estimate(run, hardware));
  }

  Task last_task(const std::string& body, const std::string& called = "", int devices = 1) const {
    return place(entry_of(body, called, devices)).run.workload[0].tasks.back();
  }

  // `call` follows the parameters p0, p1 and so on.
  Task task_over(const Strings& shapes, const std::string& call,
                 const std::string& platform = "cuda") const {
    std::string body;
    for (size_t i = 0; i < shapes.size(); ++i)
      body += fmt::format("p{0} = {1} parameter({0})\n", i, shapes[i]);
    return place(entry_of(body + call), platform).run.workload[0].tasks.back();
  }

  std::string refusal(const std::string& text) const {
    return error_of([&] { place(text); });
  }

  TempDir dir_;
};

TEST_F(Hlo, AFusionMovesOnlyWhatItSlicesAndUpdates) {
  const std::string called = R"(f {
    stack = f32[10,100] parameter(0)
    kept = bf16[10,100] parameter(1)
    scale = f32[] parameter(2)
    i = s32[] constant(3)
    row = f32[1,100] dynamic-slice(stack, i, i)
    scales = f32[1,100] broadcast(scale), dimensions={}
    raised = f32[1,100] exponential(row)
    scaled = f32[1,100] multiply(raised, scales)
    again = f32[1,100] add(scaled, row)
    narrow = bf16[1,100] convert(again)
    ROOT new = bf16[10,100] dynamic-update-slice(kept, narrow, i, i)
  })";
  const std::string body = R"(a = f32[10,100] parameter(0)
    b = bf16[10,100] parameter(1)
    c = f32[] parameter(2)
    ROOT r = bf16[10,100] fusion(a, b, c), kind=kLoop, calls=f)";
  const Task task = last_task(body, called);
  EXPECT_EQ(task.bytes, 400 + 4 + 200);
  EXPECT_EQ(task.vector_operations, 100 * (8 + 3));
  EXPECT_EQ(report(entry_of(body, called))["peak_memory_bytes"], 4000 + 2000 + 4);

  // Two quarters are read, and then all of an array whose update is not the result.
  EXPECT_EQ(last_task("a = f32[400] parameter(0) r = f32[100] fusion(a), calls=f",
                      "f { p = f32[400] parameter(0) x = f32[100] slice(p) y = f32[100] slice(p)"
                      " r = f32[100] add(x, y) }")
                .bytes,
            800 + 400);
  EXPECT_EQ(last_task("a = f32[400] parameter(0) r = f32[400] fusion(a), calls=f",
                      "f { p = f32[400] parameter(0) x = f32[1] iota()"
                      " u = f32[400] dynamic-update-slice(p, x, x) r = f32[400] negate(u) }")
                .bytes,
            1600 + 1600);
}

TEST_F(Hlo, GathersAndScattersTouchTheirRows) {
  const Strings shapes = {"f32[1000,10]", "s32[5,1]", "f32[5,10]"};
  const Task gather = task_over(shapes, "r = f32[5,10] gather(p0, p1), index_vector_dim=1");
  EXPECT_EQ(gather.bytes, 200 + 20 + 200);
  EXPECT_EQ(gather.indexed_rows, 5);
  const Task scatter =
      task_over(shapes, "r = f32[1000,10] scatter(p0, p1, p2), index_vector_dim=1");
  EXPECT_EQ(scatter.bytes, 200 + 20 + 200 + 200);
  EXPECT_EQ(scatter.indexed_rows, 5);
}

TEST_F(Hlo, FindsTheMatmulInEachOfItsForms) {
  struct Case {
    Strings operands;
    std::string call;
    Matmul sizes;
    Arithmetic arithmetic = Arithmetic::kBFloat16;
    bool is_grouped = false;
  };
  const std::string cublas =
      R"(, backend_config="{\"dot_dimension_numbers\":{\"lhs_contracting_dimensions\":[\"0\"]}}")";
  const std::vector<Case> cases = {
      {{"bf16[2,3,5]", "bf16[2,5,7]"},
       "bf16[2,3,7] dot(p0, p1), lhs_batch_dims={0}, lhs_contracting_dims={2}",
       {2, 3, 7, 5}},
      {{"f32[3,5]", "f32[5,7]"},
       "f32[3,7] dot(p0, p1), lhs_contracting_dims={1}",
       {1, 3, 7, 5},
       Arithmetic::kFloat32},
      {{"f32[3,5]", "f32[5,7]"},
       "f32[3,7] dot(p0, p1), lhs_contracting_dims={1}, operand_precision={highest,highest}",
       {1, 3, 7, 5},
       Arithmetic::kExact},
      {{"f8e4m3fn[5,3]", "f8e5m2[5,7]"},
       R"((bf16[3,7], s8[99]) custom-call(p0, p1), custom_call_target="__cublas$lt$matmul$f8")" +
           cublas,
       {1, 3, 7, 5},
       Arithmetic::kFloat8},
      {{"s8[5,3]", "s8[5,7]"},
       R"(s32[3,7] custom-call(p0, p1), custom_call_target="__cublas$gemm")" + cublas,
       {1, 3, 7, 5},
       Arithmetic::kInt8},
      {{"f8e4m3fn[5,3]", "f32[1]", "f8e4m3fn[7,5]"},
       R"(bf16[3,7] custom-call(p0, p1, p2), custom_call_target="te_gemm_ffi")",
       {1, 3, 7, 5},
       Arithmetic::kFloat8},
      {{"bf16[2,3,5]", "bf16[5,7]"},
       R"(bf16[2,3,7] custom-call(p0, p1), custom_call_target="__onednn$matmul")",
       {1, 6, 7, 5}},
      {{"bf16[12,5]", "bf16[4,5,7]", "s32[4]"},
       "bf16[12,7] ragged-dot(p0, p1, p2), lhs_contracting_dims={1}, lhs_ragged_dims={0}, "
       "rhs_group_dims={0}",
       {4, 3, 7, 5},
       Arithmetic::kBFloat16,
       true},
      {{"bf16[12,5]", "bf16[12,7]", "s32[4]"},
       "bf16[4,5,7] ragged-dot(p0, p1, p2), lhs_contracting_dims={0}, lhs_ragged_dims={0}",
       {4, 5, 7, 3},
       Arithmetic::kBFloat16,
       true},
      {{"bf16[12,5]", "bf16[12,7]"},
       R"(bf16[4,5,7] custom-call(p0, p1), custom_call_target="__cublas$lt$groupedMatmul")",
       {4, 5, 7, 3},
       Arithmetic::kBFloat16,
       true},
      // An image's convolution, its kernel's gradient, and a TPU's contracted and batch axes.
      {{"bf16[2,10,10,4]", "bf16[3,3,4,6]"},
       "bf16[2,8,8,6] convolution(p0, p1), window={size=3x3}, dim_labels=b01f_01io->b01f",
       {1, 2 * 8 * 8, 6, 3 * 3 * 4}},
      {{"bf16[2,10,10,4]", "bf16[2,8,8,6]"},
       R"(bf16[3,3,4,6] custom-call(p0, p1), window={size=3x3}, dim_labels=b01f_01io->b01f, custom_call_target="__cudnn$convBackwardFilter")",
       {1, 2 * 8 * 8, 6, 3 * 3 * 4}},
      {{"bf16[3,4,5]", "bf16[4,5,7]"},
       "bf16[3,7,1] convolution(p0, p1), window={size=4}, dim_labels=b0f_0io->bf0",
       {1, 3, 7, 20}},
      {{"bf16[4,3,5]", "bf16[4,5,7]"},
       "bf16[4,3,7] convolution(p0, p1), window={size=4 stride=3 lhs_dilate=4}, "
       "dim_labels=0bf_0io->0bf",
       {4, 3, 7, 5}}};
  for (const Case& given : cases) {
    const Task task = task_over(given.operands, "r = " + given.call,
                                given.call.find("onednn") == std::string::npos ? "cuda" : "xla");
    ASSERT_EQ(task.products.size(), 1) << given.call;
    EXPECT_EQ(sizes_of(task.products[0]), given.sizes) << given.call;
    EXPECT_EQ(task.products[0].arithmetic, given.arithmetic) << given.call;
    EXPECT_EQ(task.products[0].is_grouped, given.is_grouped) << given.call;
    EXPECT_EQ(task.activity, Activity::kMatrix);
  }
  // The workspace is no traffic.
  EXPECT_EQ(task_over(cases[3].operands, "r = " + cases[3].call).bytes, 15 + 35 + 42);
}

TEST_F(Hlo, AttentionScoresOnlyTheBlocksThatItsMaskLeaves) {
  const auto heads = [&](const std::string& target, const std::string& more) {
    const Task task = task_over(
        {"bf16[2,512,8,64]"},
        fmt::format(R"(r = bf16[2,512,8,64] custom-call(p0, p0, p0), custom_call_target="{}", {})",
                    target, more));
    EXPECT_EQ(task.activity, Activity::kAttention);
    EXPECT_EQ(sizes_of(task.products.at(0)), Matmul(task.products[0].count, 512, 512, 64));
    return task.products[0].count + task.products.at(1).count;
  };
  const auto cudnn = [](const std::string& mask) {
    return R"(backend_config={"intermediate_tensor_shape":{"dimensions":[2,8,512,512]},)" + mask +
           '}';
  };
  // Of 16 blocks of 128, a causal mask leaves 10, and a window of 128 leaves 7.
  const std::string causal = cudnn(R"("mask_type":"CAUSAL")");
  EXPECT_EQ(heads("__cudnn$fmhaSoftmax", cudnn(R"("mask_type":"NO_MASK")")), 2 * 16);
  EXPECT_EQ(heads("__cudnn$fmhaSoftmax", causal), 2 * 10);
  EXPECT_EQ(heads("__cudnn$fmhaSoftmaxBackward", causal), 5 * 10);
  EXPECT_EQ(
      heads("__cudnn$fmhaSoftmax", cudnn(R"("mask_type":"CAUSAL","sliding_window_length":128)")),
      2 * 7);
  EXPECT_EQ(heads("__cudnn$fmhaSoftmax",
                  causal + R"x(, metadata={op_name="kernel(usual_scores=786432)"})x"),
            2 * 3);
  EXPECT_EQ(
      heads("te_fused_attn_backward_ffi",
            "backend_config={attn_heads = 8 : i64, bias_heads = 0 : i64, input_batch = 2 : i64, "
            "kv_max_seqlen = 512 : i64, mask_type = 2 : i64, q_max_seqlen = 512 : i64, "
            "qk_head_dim = 64 : i64, v_head_dim = 64 : i64, window_size_left = 127 : i64}"),
      5 * 7);
}

TEST_F(Hlo, PricesPallasKernelsByTheirNamesOrTheirOwnEstimates) {
  const auto kernel = [&](const std::string& call, const std::string& more = "") {
    return task_over({"s8[1,2,2]", "bf16[8,1024,128]", "bf16[2,1024,128]", "bf16[64,1024]"},
                     call + R"(, custom_call_target="tpu_custom_call")" + more, "tpu");
  };
  // Blocks of 512, of which 3 in 4 are visited.
  EXPECT_EQ(
      sizes_of(
          kernel("splash_mha_fwd.1 = bf16[8,1024,128] custom-call(p0, p1, p2, p2)").products.at(1)),
      Matmul(6, 1024, 1024, 128));
  // Blocks of 256, of which 10 in 16 are. It also gives the queries' gradient.
  EXPECT_EQ(
      kernel("splash_mha_dkv = (f32[256,128], bf16[8,1024,128], bf16[2,1024,128], "
             "bf16[2,1024,128]) custom-call(p0, p1, p2, p2)",
             ", frontend_attributes={kernel_metadata={\n\"m\":\"{\\\"block_q_dkv\\\": 256}\"\n}}")
          .products.at(0)
          .count,
      3 * 5);
  EXPECT_EQ(sizes_of(kernel("gmm.2 = bf16[64,128] custom-call(p3, p1)").products.at(0)),
            Matmul(8, 8, 128, 1024));
  const Task stated =
      kernel("mine = bf16[8] custom-call(p3)",
             R"(, backend_config={"cost_estimate":{"flops":"4294967296","bytes_accessed":"77"}})");
  EXPECT_EQ(sizes_of(stated.products.at(0)), Matmul(2, 1024, 1024, 1024));
  EXPECT_EQ(stated.bytes, 77);
  EXPECT_EQ(kernel("mine.4 = bf16[8] custom-call(p3)").unpriced,
            "the custom call tpu_custom_call (mine)");
}

TEST_F(Hlo, ReadsEverySyntaxOfAGroup) {
  using Digits = std::vector<DeviceGroup::Digit>;
  const auto digits = [&](const std::string& groups) {
    return last_task(
               "p = f32[8] parameter(0) r = f32[8] all-reduce(p), channel_id=1, "
               "use_global_device_ids=true, replica_groups=" +
                   groups,
               "", 8)
        .group.digits;
  };
  for (const char* groups :
       {"{{6,4,2,0},{1,3,5,7}}", "[2,4]<=[4,2]T(1,0)", "mesh['a'=4,'b'=2] {'a'}",
        "mesh['a'=8] {'a':(1)4}", "mesh[a=2,b=4], device_ids=([4,2]T(1,0)) {b}",
        "mesh['a'=2,'b'=4], device_ids=(0,2,4,6,1,3,5,7) {'b'}"})
    EXPECT_EQ(digits(groups), Digits({{4, 2}})) << groups;
  EXPECT_EQ(digits("{}"), Digits({{8, 1}}));
  EXPECT_EQ(digits("mesh['a'=2,'b'=2,'c'=2] {'a','c'}"), Digits({{2, 4}, {2, 1}}));
  EXPECT_EQ(last_task("p = f32[8] parameter(0) r = f32[8] collective-permute(p), channel_id=1, "
                      "source_target_pairs={{0,4},{4,0},{1,5},{5,1}}",
                      "", 8)
                .group.digits,
            Digits({{2, 4}}));
  // With no channel, the numbers are those of replicas.
  EXPECT_EQ(
      place("HloModule m, is_scheduled=true, replica_count=2, num_partitions=4\nENTRY e { p = "
            "f32[8] parameter(0) r = f32[8] all-reduce(p), replica_groups={{0,1}} }")
          .run.workload[0]
          .tasks[0]
          .group.digits,
      Digits({{2, 4}}));
  EXPECT_THAT(error_of([&] { digits("{{0,8}}"); }), mentions("line 4", "the device 8"));
}

TEST_F(Hlo, SeesTheKindsOfParallelismThatAMeshNames) {
  const auto traits = [&](const std::string& mesh) {
    return place(entry_of("p = f32[8] parameter(0) r = f32[8] all-reduce(p), channel_id=1, "
                          "use_global_device_ids=true, replica_groups=mesh[" +
                              mesh + "] {'fsdp'}",
                          "", 8))
        .run.traits;
  };
  EXPECT_THAT(traits("'fsdp'=8,'tensor'=1"), ElementsAre());
  EXPECT_THAT(traits("'fsdp'=2,'tensor_sequence'=1,'tensor'=4"),
              ElementsAre(plan::kTensorParallel));
}

TEST_F(Hlo, ATransferOverlapsOnlyWhatLiesBetweenItsStartAndItsDone) {
  // Computing takes 2 s, and a permute between two devices 1 s.
  const auto in_order = [&](const std::string& order, const std::string& more = "") {
    std::string body = "p = u8[1000000000] parameter(0)\n";
    for (size_t i = 0; i < order.size(); ++i) {
      body += order[i] == 'c' ? fmt::format("c{} = u8[1000000000] negate(p)\n", i)
              : order[i] == 'd'
                  ? "d = u8[1000000000] collective-permute-done(s)\n"
                  : "s = (u8[1000000000], u8[1000000000]) collective-permute-start(p), "
                    "channel_id=1, source_target_pairs={{0,1},{1,0}}" +
                        more + '\n';
    }
    auto [run, hardware] = place(entry_of(body, "", 2));
    hardware.memory_gb_per_second = 1e9;
    hardware.vector_teraops = 0.0005;
    return plan::Estimate(run, hardware).seconds;
  };
  EXPECT_NEAR(in_order("sd"), 1, 1e-6);
  EXPECT_NEAR(in_order("scd"), 2, 1e-6);
  EXPECT_NEAR(in_order("csd"), 3, 1e-6);
  EXPECT_NEAR(in_order("sdc"), 3, 1e-6);
  EXPECT_NEAR(in_order("cscdc"), 6, 1e-6);
  EXPECT_NEAR(in_order("scd", R"(, backend_config={"is_sync":true})"), 3, 1e-6);
}

TEST_F(Hlo, CountsALoopsTrips) {
  const auto loop = [&](int first, int step, const std::string& test,
                        const std::string& more = "") {
    return last_task(
        fmt::format("x = s32[] parameter(0) i = s32[] constant({}) j = s32[] copy(i) t = (s32[], "
                    "s32[]) tuple(x, j) w = (s32[], s32[]) while(t), condition=c, body=b{}",
                    first, more),
        fmt::format("f {{ p = s32[] parameter(0) k = s32[] constant({}) r = s32[] add(k, p) }}\n"
                    "b {{ s = (s32[], s32[]) parameter(0) n = s32[] fusion(s#1), calls=f\n"
                    "  r = (s32[], s32[]) tuple(s#0, n) }}\n"
                    "c {{ s = (s32[], s32[]) parameter(0) e = s32[] constant(10) r = pred[] {} }}",
                    step, test));
  };
  EXPECT_EQ(loop(1, 2, "compare(s#1, e), direction=LT").steps, 5);
  EXPECT_EQ(loop(0, 2, "compare(s#1, e), direction=LE").steps, 6);
  EXPECT_EQ(loop(0, 1, "compare(e, s#1), direction=GT").steps, 10);
  EXPECT_EQ(loop(19, -3, "compare(s#1, e), direction=NE").steps, 3);
  const std::string open = "compare(s#1, s#0), direction=LT";
  EXPECT_EQ(loop(0, 1, open, R"(, backend_config={"known_trip_count":{"n":"7"}})").steps, 7);
  const Task usual = loop(0, 1, open + R"x(, metadata={op_name="scan(usual_steps=2.75)"})x");
  EXPECT_EQ(usual.steps, 3);
  EXPECT_EQ(usual.unpriced, "");
  for (const Task& unknown :
       {loop(0, 1, open), loop(0, 1, open, R"(, backend_config={"known_trip_count":{"n":"x"}})"),
        loop(0, -1, "compare(s#1, e), direction=LT")}) {
    EXPECT_EQ(unknown.steps, 1);
    EXPECT_THAT(unknown.unpriced, HasSubstr("the loop w"));
  }
}

TEST_F(Hlo, NamesWhatItCannotPriceWithItsShare) {
  // The call moves 2 GB in each of 3 trips, the transform 1 GB, and the costlier branch 3 GB.
  const std::string text = entry_of(
      R"(p = u8[1000000000] parameter(0)
      i = s32[] parameter(1)
      w = u8[1000000000] while(p), condition=c, body=b, backend_config={"known_trip_count":{"n":"3"}}
      f = u8[0] fft(w)
      r = u8[1000000000] conditional(i, w, w), branch_computations={light, heavy})",
      R"(b { p = u8[1000000000] parameter(0) r = u8[1000000000] custom-call(p), custom_call_target="odd" }
      c { p = u8[1000000000] parameter(0) r = pred[] constant(true) }
      light { p = u8[1000000000] parameter(0) }
      heavy { p = u8[1000000000] parameter(0) a = u8[1000000000] iota() r = u8[1000000000] copy(p) })");
  const Json result = report(text);
  EXPECT_NEAR(result["step_time_seconds"], 10, 1e-6);
  EXPECT_EQ(result["is_lower_bound"], true);
  ASSERT_EQ(result["unpriced"].size(), 2);
  EXPECT_EQ(result["unpriced"][0]["name"], "the custom call odd");
  EXPECT_NEAR(result["unpriced"][0]["share"], 0.6, 1e-6);
  EXPECT_NEAR(result["unpriced"][1]["share"], 0.1, 1e-6);
  const auto [run, hardware] = place(text);
  EXPECT_THAT(report_text(run, hardware, plan::Estimate(run, hardware)),
              mentions("lower bound", "60.00%  the custom call odd", "10.00%  the operation fft",
                       "costliest branch"));
}

TEST_F(Hlo, NamesWhatItCannotPriceInALighterBranch) {
  const Json found = report(entry_of(
      "k = pred[] parameter(0)\nx = f32[64] parameter(1)\n"
      "ROOT r = f32[64] conditional(k, x, x), true_computation=a, false_computation=b",
      "a {\np = f32[64] parameter(0)\nROOT c = f32[64] custom-call(p), "
      "custom_call_target=\"mine\"\n}\n"
      "b {\np = f32[64] parameter(0)\nn = f32[64] negate(p)\nROOT c = f32[64] add(p, n)\n}"));
  EXPECT_THAT(found.at("unpriced").at(0).at("name").get<std::string>(), HasSubstr("mine"));
}

TEST_F(Hlo, TakesNoAliasFromAnAsynchronousStart) {
  const Json found = report(entry_of(
      "x = f32[250] parameter(0)\n"
      "s = ((f32[250]), f32[250]) all-reduce-start(x), replica_groups={{0,1}}, channel_id=1, "
      "use_global_device_ids=true, to_apply=sum, "
      "output_to_operand_aliasing={{1}: (0, {})}\nROOT d = f32[250] all-reduce-done(s)",
      "sum {\na = f32[] parameter(0)\nb = f32[] parameter(1)\nROOT c = f32[] add(a, b)\n}", 2));
  EXPECT_NEAR(found["step_time_seconds"], 1e-6, 1e-12);
}

TEST_F(Hlo, OffloadsWhatItWritesToTheHostsMemory) {
  const auto [run, hardware] = place(entry_of(R"(p = f32[1,100] parameter(0)
    i = s32[] parameter(1)
    h = f32[8,100]{1,0:S(5)} custom-call(), custom_call_target="AllocateBuffer"
    s = ((f32[8,100]{1,0:S(5)}, f32[1,100], s32[]), f32[8,100]{1,0:S(5)}, u32[]) dynamic-update-slice-start(h, p, i)
    d = f32[8,100]{1,0:S(5)} dynamic-update-slice-done(s)
    r = f32[2,100] dynamic-slice(d, i))"));
  const std::vector<Task>& tasks = run.workload[0].tasks;
  ASSERT_EQ(tasks.size(), 2);
  EXPECT_EQ(std::pair(tasks[0].activity, tasks[0].bytes), std::pair(Activity::kToHost, 400.0));
  EXPECT_EQ(std::pair(tasks[1].activity, tasks[1].bytes), std::pair(Activity::kFromHost, 800.0));
  EXPECT_EQ(plan::hlo::memory_of(run)[plan::Use::kHost], 3200);
}

TEST_F(Hlo, OnlyElementwiseWorkTakesItsOperandsPlace) {
  const auto peak = [&](const std::string& opcode) {
    return report(entry_of(
        "a = u8[10,10] iota() b = u8[10,10] fusion(a), calls=f\nr = u8[] reduce(b)",
        "f { p = u8[10,10] parameter(0) r = u8[10,10] " + opcode + "(p) }"))["peak_memory_bytes"];
  };
  EXPECT_EQ(peak("negate"), 100 + 1);
  EXPECT_EQ(peak("transpose"), 200 + 1);
}

TEST_F(Hlo, HoldsAnOperandUntilItsTransferIsDone) {
  // The parameter, `a` under way, what it is gathered into, and `b`. The result replaces the first.
  const std::string text =
      R"(HloModule m, is_scheduled=true, input_output_alias={ {}: (0, {}, may-alias) }, replica_count=2
  ENTRY e {
    p = u8[1000] parameter(0)
    a = u8[100] slice(p)
    s = (u8[100], u8[200]) all-gather-start(a), replica_groups={}
    b = u8[30] slice(p)
    d = u8[200] all-gather-done(s)
    ROOT r = u8[1000] concatenate(d, b)
  })";
  EXPECT_EQ(report(text)["peak_memory_bytes"], 1000 + 100 + 200 + 30);
}

TEST_F(Hlo, FollowsATpusFusedCollectivesAndItsSlices) {
  const auto [run, hardware] = place(kTpuHlo, "tpu", 2);
  const std::vector<Task>& tasks = run.workload[0].tasks;
  ASSERT_EQ(tasks.size(), 5);
  EXPECT_EQ(tasks[0].name, "all-gather over 4 devices");
  EXPECT_EQ(sizes_of(tasks[1].products.at(0)), Matmul(1, 512, 1024, 1024));
  EXPECT_EQ(tasks[1].bytes, 4 << 20);
  EXPECT_EQ(tasks[2].name, "reduce-scatter over 4 devices");
  EXPECT_EQ(tasks[2].bytes, 2 << 20);
  EXPECT_EQ(tasks[3].name, "all-reduce over 2 slices");
  const std::vector<plan::Span> spans = time_run(run, hardware)[0].spans;
  EXPECT_EQ(spans[1].start, 0);
  for (const int task : {2, 3, 4}) EXPECT_EQ(spans[task].start, spans[task - 1].end);
  EXPECT_THAT(error_of([&] { place(kTpuHlo, "tpu"); }), HasSubstr("compile_topology_num_slices"));
  // Tiles pad the two innermost axes.
  EXPECT_EQ(task_over({"f32[3,130,5]{1,2,0:T(8,128)}"}, "r = f32[] reduce(p0)", "tpu").bytes,
            4 * 3 * 256 * 8 + 4);
}

TEST_F(Hlo, RefusesDamageAndWhatIsPastItsLimits) {
  const std::string text = kGpuHlo;
  EXPECT_THAT(refusal(text.substr(0, text.find("ENTRY"))), HasSubstr("cut short"));
  EXPECT_THAT(refusal(replace_all(text, "async-done(%start)", "async-done(%lost)")),
              mentions("m.hlo: line 32", "lost is used before"));
  EXPECT_THAT(refusal(text + text), HasSubstr("a second module"));
  EXPECT_THAT(refusal(entry_of("p = f32[] parameter(0)")), HasSubstr("computes nothing"));
  EXPECT_THAT(refusal(entry_of("p = f32[1048576,1048576,1048576] iota()")), HasSubstr("over 2^50"));
  EXPECT_THAT(refusal(entry_of("p = f32[99999999999999999999] iota()")), HasSubstr("over 2^50"));
  EXPECT_THAT(
      refusal(entry_of("p = f32[1" + replace_all(std::string(32, '1'), "1", ",1") + "] iota()")),
      HasSubstr("32 axes"));
  EXPECT_THAT(refusal(entry_of("p = " + std::string(100'000, '('))), HasSubstr("64 deep"));
  EXPECT_THAT(refusal(entry_of("p = f32[] iota()", "", 1 << 21)), HasSubstr("num_partitions"));

  // Each computation calls the one before it twice, and the first has a long attribute.
  const auto doubling = [&](int depth) {
    std::string called = "c0 { r = f32[] constant(0), note=" + std::string(1 << 20, 'x') + " }\n";
    for (int i = 1; i < depth; ++i) {
      called +=
          fmt::format("c{} {{ a = f32[] call(), to_apply=c{}\n b = f32[] call(), to_apply=c{} }}\n",
                      i, i - 1, i - 1);
    }
    return refusal(entry_of(fmt::format("r = f32[] call(), to_apply=c{}", depth - 1), called));
  };
  EXPECT_THAT(doubling(50), HasSubstr("too large"));
  EXPECT_THAT(doubling(70), HasSubstr("64 deep"));
}

}  // namespace
}  // namespace weft::testing
