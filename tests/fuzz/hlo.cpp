// XLA's HLO text, from its parser through to the estimate's report and trace.
#include "fuzz/targets.h"
#include "support/hlo_samples.h"
#include "weft/plan/hlo/dump.h"
#include "weft/plan/report.h"

namespace weft::testing {
namespace {

constexpr const char* kOtherOperations =
    R"hlo(HloModule m, is_scheduled=true, replica_count=2, num_partitions=2
a { p = f32[8,8] parameter(0) ROOT r = f32[8,8] exponential(p) }
b {
  p = f32[8,8] parameter(0)
  i = s32[2,1] constant({{0},{1}})
  g = f32[2,8] gather(p, i), index_vector_dim=1
  ROOT r = f32[8,8] scatter(p, i, g), index_vector_dim=1
}
ENTRY e {
  x = f32[8,8]{1,0:T(8,128)} parameter(0)
  k = bf16[2,8,8] parameter(1)
  n = s32[2] parameter(2)
  c = f32[8,8] conditional(n, x, x), branch_computations={a, b}
  f = f32[8,8] fusion(c), kind=kLoop, calls=b, output_to_operand_aliasing={{}: (0, {})}
  r = f32[8,8] ragged-dot(f, k, n), lhs_contracting_dims={1}, lhs_ragged_dims={0}, rhs_group_dims={0}
  h = f32[8,8]{1,0:S(5)} copy(r)
  p = f32[8,8] collective-permute(r), source_target_pairs={{0,1},{1,0}}
  s = f32[8,8] all-reduce(p), channel_id=1, replica_groups=mesh['x'=4], device_ids=([2,2]T(1,0)) {'x':(1)2}, use_global_device_ids=true
  splash_mha_dkv = (bf16[2,8,8], bf16[2,8,8]) custom-call(k, k, k), custom_call_target="tpu_custom_call"
  gmm = f32[8,8] custom-call(s, k), custom_call_target="tpu_custom_call"
  own = f32[8,8] custom-call(s), custom_call_target="tpu_custom_call", backend_config="{\"cost_estimate\": {\"flops\": 9}}"
  t = bf16[2,8,8] custom-call(k), custom_call_target="te_fused_attn_forward_ffi", backend_config={input_batch = 1 : i64, attn_heads = 2, q_max_seqlen = 8, kv_max_seqlen = 8, head_dim = 8, mask_type = 3}
  ROOT w = f32[8,4] reduce-window(s, s), window={size=1x2}
})hlo";

Strings hlo_seeds() { return {kGpuHlo, kTpuHlo, kOtherOperations}; }

void parse_hlo(std::string_view input, const TempDir& scratch) {
  const auto has = [&](std::string_view part) { return input.find(part) != std::string::npos; };
  const char* topology = has("megascale") ? "v5e-4" : has("T(8,128)") ? "v5p-8" : "h100-16";
  const auto [run, hardware] = plan::hlo::read_module(input, scratch.path("m.hlo"), {topology});
  const plan::Estimate estimate(run, hardware);
  report_text(run, hardware, estimate);
  dump_json(report_json(run, hardware, estimate));
  if (input.size() % 16 == 0) trace_of(run, hardware);  // It is slow for long loops.
}

}  // namespace

std::vector<FuzzTarget> hlo_targets() { return {{"hlo", hlo_seeds, parse_hlo}}; }

}  // namespace weft::testing
