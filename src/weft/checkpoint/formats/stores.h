#pragma once

#include "weft/checkpoint/formats/tensor_store.h"

// Opening each format of checkpoint as a store.
namespace weft {

// The tensors of one of Weft's checkpoints. A chunk is verified before any of it is given out.
std::unique_ptr<TensorStore> open_native(const std::string& folder, const Manifest& manifest);
// Those of a lone safetensors file, which has no checksums.
std::unique_ptr<TensorStore> open_bare(const std::string& path);

// A folder or hf:// repository with a config.json. The weights are not fetched until they are read.
// Those that are at hand correct what that file says of their type, and of a tied head.
std::unique_ptr<TensorStore> open_huggingface(const std::string& folder);

// Whether the keys of a model of the Hub might be corrected so, once its weights are fetched.
bool keys_await_weights(const std::string& folder, const std::map<std::string, std::string>& keys);
void fetch_weights(const std::string& folder);

// The folder that holds the arrays, if `path` is that or a step's folder of an Orbax checkpoint.
std::optional<std::string> find_orbax_items(const std::string& path);

// It keeps up to `memory_bytes` of one array decoded, and the rest of it in a scratch file.
std::unique_ptr<TensorStore> open_orbax(const std::string& items, int64_t memory_bytes);

// Shows MaxText's projections in Weft's form, whatever fused_qkv and fused_mlp were: apart, except
// for GPT-3's qkv_proj.
//
// MaxText cuts a fused QKV kernel on each device, so its heads come in `head_shards` runs, each of
// queries, then keys, then values. That is asked for only if there is such a kernel.
std::unique_ptr<TensorStore> in_unfused_form(std::unique_ptr<TensorStore> store,
                                             FunctionRef<int64_t()> head_shards);

}  // namespace weft
