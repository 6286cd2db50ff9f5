#pragma once

#include <optional>

#include "weft/decode/passes.h"

// Greedy decoding needs only the largest logit, and a four-bit screen of the LM head finds that
// while reading little of the head itself. This is for one device of the CPU back end.
namespace weft {

// What writes the screen for a step's program. Nothing unless the head is one packed matrix.
std::optional<Program> screen_program(const Program& step);
Program with_screened_head(const Program& step, int64_t argmax_vocab, double soft_cap);

// The `argmax_vocab` of a pass: its rows', if they agree and screening pays. Otherwise 0.
int64_t screened_vocab(const Pass& pass, std::span<const RowStep> rows, NumberFormat weights);
// Tells a screened step which tokens its rows bar.
void write_barred_tokens(const StepShape& shape, std::span<const Pass::Member> members,
                         Buffers& buffers);

}  // namespace weft
