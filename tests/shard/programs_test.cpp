// What a device's program does and does not contain.

#include "support/errors.h"
#include "support/families.h"
#include "support/learning.h"
#include "support/program_facts.h"
#include "support/tags.h"
#include "weft/backend/cpu/lower.h"
#include "weft/backend/lowering.h"
#include "weft/graph/collectives.h"
#include "weft/job/options/model.h"
#include "weft/job/options/sharding.h"
#include "weft/nn/axes.h"
#include "weft/shard/passes.h"

namespace weft::testing {
namespace {

using Kind = op::Collective::Kind;

Program step_on(const std::string& mesh, const Target& target = {}) {
  const Config config = config_of(tiny("base_num_decoder_layers=6 " + mesh));
  return programs_of(config, target).training(config.integer("micro_batch_size_to_train_on"), {});
}

std::vector<const Node*> collectives_in(const Function& function, Kind kind) {
  std::vector<const Node*> found;
  for_each_node(function, [&](const Node& node, int64_t /*times*/) {
    if (node.is<op::Collective>() && node.as<op::Collective>()->kind == kind)
      found.push_back(&node);
  });
  return found;
}

std::vector<const Function*> layer_loops(const Program& program) {
  std::vector<const Function*> bodies;
  for_each_node(program.function(), [&](const Node& node, int64_t /*times*/) {
    if (const auto* scan = node.as<op::Scan>()) bodies.push_back(scan->body.get());
  });
  return bodies;
}

SUITE_THREADED(Fsdp);

TEST(Fsdp, GathersOneLayerAheadAndKeepsNoWholeStack) {
  const Program program = step_on("cpu_device_count=4");
  for (const Function* body : layer_loops(program)) {
    const std::vector<const Node*> gathers = collectives_in(*body, Kind::kAllGather);
    ASSERT_EQ(gathers.size(), 1);
    EXPECT_EQ(gathers[0]->inputs.size(), 7);
    // Nothing in this iteration reads it: it only goes to the next.
    for_each_node(*body, [&](const Node& node, int64_t /*times*/) {
      for (const Tensor& operand : node.inputs) EXPECT_NE(&operand.node(), gathers[0]);
    });
  }
  for_each_node(program.function(), [](const Node& node, int64_t /*times*/) {
    for (const TensorType& type : node.types) {
      const bool is_weight_stack =
          type.shape.has(kLayers) && type.shape.has(kMlp) && type.shape.has(kEmbed);
      if (is_weight_stack) EXPECT_EQ(type.shape.size(kEmbed), 8);
    }
  });
}

TEST(Fsdp, ScattersEachLayersGradientsInOneBucket) {
  const Program program = step_on("cpu_device_count=4");
  const std::vector<const Node*> sums =
      collectives_in(*layer_loops(program).back(), Kind::kReduceScatter);
  ASSERT_EQ(sums.size(), 1);
  EXPECT_EQ(sums[0]->inputs.size(), 7);
}

TEST(DataParallelism, SumsGradientsWhileTheBackwardPassGoesOn) {
  const Program program =
      step_on("cpu_device_count=2 ici_data_parallelism=2 base_emb_dim=1024 base_mlp_dim=1024");
  const std::vector<cpu::Step> steps =
      cpu::overlap_communication(cpu::lower(cpu::legalize(*layer_loops(program).back())));
  const auto start = std::find_if(steps.begin(), steps.end(),
                                  [](const cpu::Step& step) { return step.kernel.communicates; });
  ASSERT_NE(start, steps.end());
  ASSERT_GT(start->scratch_until, start - steps.begin());
  const auto is_matmul = [](const cpu::Step& step) {
    return !step.results.empty() && step.results[0].node().is<op::Dot>();
  };
  EXPECT_GE(std::count_if(start, steps.begin() + start->scratch_until, is_matmul), 10);
}

TEST(Fsdp, FourDevicesEachHoldUnderThreeTenths) {
  const auto bytes = [](const std::string& more) {
    return static_cast<double>(Trainee(tiny(more)).learner.plan().need.buffer_bytes());
  };
  EXPECT_LT(bytes("cpu_device_count=4") / bytes(""), 0.3);
}

TEST(Tensor, TheLossNeverJoinsTheVocabulary) {
  for_each_node(step_on("cpu_device_count=4 ici_tensor_parallelism=4 vocab_size=301").function(),
                [](const Node& node, int64_t /*times*/) {
                  for (const TensorType& type : node.types) {
                    if (type.shape.has(kVocab)) EXPECT_EQ(type.shape.size(kVocab), 76);
                  }
                });
}

// Megatron's count: each of a layer's two blocks gathers its input, and scatters that one's
// gradient.
TEST(Tensor, SplitNormsLeaveOneGatherAndOneScatterForEachBlock) {
  for (const std::string block : {"llama2", "gpt3"}) {
    const Program program =
        step_on("cpu_device_count=4 ici_tensor_parallelism=4 decoder_block=" + block,
                {.prefetches_gathers = false, .buckets_collectives = false, .splits_norms = true});
    const auto count = [](const Function* body, Kind kind) {
      return std::ranges::count_if(collectives_in(*body, kind), [](const Node* node) {
        return node->types[0].shape.has(kEmbed) && node->types[0].shape.has(kLength);
      });
    };
    EXPECT_EQ(count(layer_loops(program).front(), Kind::kAllGather), 2) << block;
    EXPECT_EQ(count(layer_loops(program).back(), Kind::kReduceScatter), 2) << block;
    EXPECT_EQ(count(layer_loops(program).back(), Kind::kAllReduce), 0) << block;
  }
}

TEST(Fsdp, EachDeviceRoundsOnlyItsPartOfTheExperts) {
  int rounded = 0;
  for_each_node(
      step_on("cpu_device_count=4 decoder_block=mixtral num_experts=4 "
              "num_experts_per_tok=2 base_emb_dim=32 quantization=fp8_full")
          .function(),
      [&](const Node& node, int64_t /*times*/) {
        const auto* elementwise = node.as<op::Elementwise>();
        const Shape& shape = node.types[0].shape;
        if (elementwise == nullptr || elementwise->fn != Fn::kBinade || !shape.has(kExperts))
          return;
        ++rounded;
        EXPECT_EQ(shape.size(kEmbed), 8);
      });
  EXPECT_GE(rounded, 3);
}

TEST(Context, ARingNeverHoldsAllKeys) {
  for_each_node(
      step_on("cpu_device_count=4 ici_context_parallelism=4 context_parallel_strategy=ring")
          .function(),
      [](const Node& node, int64_t /*times*/) {
        if (node.is<op::Attention, op::AttentionGrad>())
          EXPECT_EQ(node.inputs[1].shape().size(kKvLength), 4);
      });
}

TEST(Context, BalancingGivesEachDeviceEqualAttention) {
  const auto order = [](const std::string& more) {
    const Config config = config_of(tiny("cpu_device_count=2 ici_context_parallelism=2 " + more));
    return Sharding(sharding_options(config), {}, traits_of(model_options(config), 8))
        .token_order(8);
  };
  EXPECT_THAT(order(""), ElementsAre(0, 1, 6, 7, 2, 3, 4, 5));
  EXPECT_THAT(order("context_parallel_reorder_strategy=striped"),
              ElementsAre(0, 2, 4, 6, 1, 3, 5, 7));
  EXPECT_THAT(order("context_parallel_load_balance=false"), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
}

SUITE_THREADED(Pipeline);

TEST(Pipeline, GatheringOnceTakesTheGathersOutOfTheTicks) {
  const std::string mesh = "cpu_device_count=4 ici_pipeline_parallelism=2 pipeline_fsdp_ag_once=";
  const auto in_ticks = [&](const char* once, Kind kind) {
    const Program program = step_on(mesh + once);
    size_t count = 0;
    for (const Function* body : layer_loops(program)) count += collectives_in(*body, kind).size();
    return count;
  };
  EXPECT_GT(in_ticks("false", Kind::kAllGather), 0);
  for (const Kind kind : {Kind::kAllGather, Kind::kReduceScatter, Kind::kAllReduce})
    EXPECT_EQ(in_ticks("true", kind), 0);
}

TEST(Mesh, SlicesAreRunsOfDevices) {
  const Mesh mesh(
      mesh_options(config_of("cpu_device_count=8 num_slices=2 ici_tensor_parallelism=2")));
  const auto members = [&](const std::string& axis) {
    const DeviceGroup group = mesh.group(mesh.mask({axis}));
    return std::pair(group.member(5, 0), group.member(5, 1));
  };
  EXPECT_EQ(members("data"), std::pair(1L, 5L));
  EXPECT_EQ(members("fsdp"), std::pair(5L, 7L));
  EXPECT_EQ(members("tensor"), std::pair(4L, 5L));
}

// The shapes of a device's queries and keys, as batch, length and heads.
std::pair<Shape, Shape> attention_shapes(const std::string& mesh) {
  std::pair<Shape, Shape> shapes;
  for_each_node(step_on(mesh).function(), [&](const Node& node, int64_t /*times*/) {
    if (node.is<op::Attention>()) shapes = {node.inputs[0].shape(), node.inputs[1].shape()};
  });
  return shapes;
}

TEST(Ulysses, GivesEachDeviceWholeRowsOfSomeHeads) {
  const auto [query, key] = attention_shapes(
      "cpu_device_count=2 ici_context_parallelism=2 context_parallel_strategy=ulysses");
  EXPECT_THAT(query.sizes(), ElementsAre(4, 16, 2, 8));
  EXPECT_THAT(key.sizes(), ElementsAre(4, 16, 1, 8));
  EXPECT_THAT(
      attention_shapes("cpu_device_count=4 ici_context_parallelism=2 "
                       "ici_context_usp_ulysses_parallelism=2 context_parallel_strategy=usp")
          .second.sizes(),
      ElementsAre(8, 8, 1, 8));
}

TEST(NamedMeshes, GiveTheirAxesOtherRoles) {
  const std::string moe =
      "decoder_block=mixtral num_experts=4 num_experts_per_tok=2 cpu_device_count=4 ";
  // One row on four devices, which would otherwise each take a padded one.
  EXPECT_THAT(
      attention_shapes(
          moe + "ici_expert_parallelism=4 per_device_batch_size=0.25 custom_mesh_and_rule=ep-as-cp")
          .first.sizes(),
      ElementsAre(1, 4, 4, 8));
  for (const char* mesh :
       {"cp-as-ep ici_context_parallelism=2", "tp-as-ep ici_tensor_parallelism=2"}) {
    std::set<int64_t> own_experts;
    for_each_node(step_on(moe + "ici_expert_parallelism=2 custom_mesh_and_rule=" + mesh).function(),
                  [&](const Node& node, int64_t /*times*/) {
                    if (node.is<op::GroupedDot>())
                      own_experts.insert(node.inputs[2].shape().elements());
                  });
    EXPECT_THAT(own_experts, ElementsAre(1)) << mesh;
  }
  EXPECT_THAT(
      error_of([] {
        config_of("cpu_device_count=2 ici_tensor_parallelism=2 custom_mesh_and_rule=pure-fsdp");
      }),
      mentions("ici_tensor_parallelism", "only the axes fsdp"));
}

TEST(NamedMeshes, MayLayOutEvaluationAlone) {
  const auto queries = [](const std::string& keys, bool evaluates) {
    const StepPrograms programs =
        programs_of(config_of(tiny("decoder_block=mixtral num_experts=4 num_experts_per_tok=2 "
                                   "cpu_device_count=4 ici_expert_parallelism=4 " +
                                   keys)));
    const Program program = evaluates ? programs.evaluation(1) : programs.training(4, {});
    std::vector<int64_t> sizes;
    for_each_node(program.function(), [&](const Node& node, int64_t /*times*/) {
      if (node.is<op::Attention>()) sizes = node.inputs[0].shape().sizes();
    });
    return sizes;
  };
  EXPECT_THAT(queries("custom_mesh_and_rule_for_eval=ep-as-cp", true), ElementsAre(1, 4, 4, 8));
  EXPECT_THAT(queries("custom_mesh_and_rule_for_eval=ep-as-cp", false), ElementsAre(1, 16, 4, 8));
  EXPECT_THAT(queries("custom_mesh_and_rule=ep-as-cp custom_mesh_and_rule_for_eval=ep-as-dp", true),
              ElementsAre(1, 16, 4, 8));
  EXPECT_THAT(queries("context_sharding=expert", false), ElementsAre(4, 4, 4, 8));
}

TEST(Remat, KeepsLatentsAfterTheirNorms) {
  const auto stacked_bytes = [](const std::string& kept) {
    const Config config = config_of(tiny(family_keys("deepseek3") + "remat_policy=custom " + kept));
    int64_t bytes = 0;
    for_each_node(programs_of(config).training(2, remat_policy_named("custom", config)).function(),
                  [&](const Node& node, int64_t /*times*/) {
                    for (const TensorType& type : node.types)
                      bytes += node.is<op::Scan>() && type.shape.has(kLength) ? type.bytes() : 0;
                  });
    return bytes;
  };
  EXPECT_GT(stacked_bytes("mla_q=device"), stacked_bytes(""));
  EXPECT_GT(stacked_bytes("mla_kv=device"), stacked_bytes(""));
}

TEST(Mesh, ABadOneIsRefusedWithLayoutsThatWork) {
  const std::string bad = "cpu_device_count=8 ici_fsdp_parallelism=4 ici_tensor_parallelism=3 ";
  const std::string message = error_of([&] { config_of(bad); });
  EXPECT_THAT(message, mentions("(fsdp 4 x tensor 3)", "multiply to 12", "8 devices",
                                "would work: ici_tensor_parallelism=2;"));
  EXPECT_LT(error_of([] { config_of("ici_tensor_parallelism=3"); }).size(), 280);
  const size_t first = message.find("would work: ") + 12;
  for (std::string layout : split(message.substr(first, message.find(". Or") - first), ';')) {
    if (layout.starts_with(" or")) layout.erase(0, 3);
    EXPECT_EQ(config_of(bad + layout).integer("num_target_devices"), 8) << layout;
  }
  EXPECT_THAT(error_of([] { config_of("cpu_device_count=3 num_slices=2"); }),
              HasSubstr("must divide"));
}

TEST(Rules, AnAxisTakesItsFirstRuleThatIsFree) {
  const Sharding sharding(
      sharding_options(config_of("cpu_device_count=4 ici_tensor_parallelism=2 "
                                 "logical_axis_rules=[[x,[tensor]],[y,[fsdp,tensor]],[y,fsdp]]")));
  const Mesh& mesh = sharding.mesh();
  EXPECT_THAT(mesh.names(sharding.layout({kA(4), kB(4)}, {"y", "x"}).of(kA)), ElementsAre("fsdp"));
  EXPECT_EQ(sharding.layout({kA(4)}, {"z|y"}).of(kA), mesh.all());
}

TEST(Rules, ToleranceNamesTheWeightsAndTheRule) {
  const std::string rules =
      "cpu_device_count=2 "
      "logical_axis_rules=[[embed_attn,fsdp],[embed_vocab,fsdp],[embed,[]],[activation_batch,fsdp]]"
      " ";
  EXPECT_THAT(error_of([&] { step_on(rules); }),
              mentions("sharding_tolerance=0.02", "mlp.wi_0.kernel", "not sharded over fsdp",
                       "[embed, []]"));
  EXPECT_EQ(error_of([&] { step_on(rules + "sharding_tolerance=0.6"); }), "no error");
}

TEST(Verifier, CatchesAMissingSum) {
  const Mesh mesh(mesh_options(config_of("cpu_device_count=2")));
  const BufferLayouts layouts = {{"x", Layout().assign(mesh.all(), kA)}};
  const Tensor part = sum_all(input("x", {DType::kFloat32, {kA(3)}}));
  EXPECT_THAT(error_of([&] {
                verify_replication({{"total", part}}, layouts, mesh);
              }),
              mentions("total", "fsdp"));
  EXPECT_EQ(
      error_of([&] {
        verify_replication({{"total", all_reduce(part, mesh.group(mesh.all()))}}, layouts, mesh);
      }),
      "no error");
}

}  // namespace
}  // namespace weft::testing
