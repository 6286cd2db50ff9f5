#pragma once

#include "weft/backend/xla/lower.h"

namespace weft::xla {

// Why cuDNN cannot do this attention; empty if it can.
std::string cudnn_obstacle(const AttentionTypes& types, const AttentionMethod& method);

// Whether it can take several documents of a row in one call, with keys and values so wide.
bool cudnn_takes_documents(int64_t key_features, int64_t value_features, double compute_capability);

enum class CudnnForm { kDocuments, kRuns, kTiles };  // forms.h describes them.
CudnnForm cudnn_form(const AttentionTypes& types, const AttentionMethod& method);

// The method with which `smaller` types get the size classes of documents that `types` get.
AttentionMethod with_size_classes_of(const AttentionTypes& types, const AttentionTypes& smaller,
                                     AttentionMethod method);

// Takes the operands of Attention or AttentionGrad, and gives the results of the same. The
// logsumexp's cotangent must be 0 for a query whose context has none, as it is with sinks.
Tensors cudnn_attention(const Tensors& operands, const AttentionPattern& pattern,
                        const RowSplit& split, const AttentionMethod& method);

}  // namespace weft::xla
