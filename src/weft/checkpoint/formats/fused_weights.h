#pragma once

#include "weft/checkpoint/formats/tensor_store.h"

namespace weft {

// Shows MaxText's projections in Weft's form, whatever fused_qkv and fused_mlp were: apart, except
// for GPT-3's qkv_proj.
//
// MaxText cuts a fused QKV kernel on each device, so its heads come in `head_shards` runs, each of
// queries, then keys, then values. That is asked for only if there is such a kernel.
std::unique_ptr<TensorStore> in_unfused_form(std::unique_ptr<TensorStore> store,
                                             FunctionRef<int64_t()> head_shards);

}  // namespace weft
