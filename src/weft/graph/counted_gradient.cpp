// Differentiates a counted loop. Its steps only add to the carried values, so each step's gradients
// follow from the constants alone: nothing is stacked, and the cost follows the steps that run.
#include <algorithm>

#include "weft/base/error.h"
#include "weft/graph/function.h"
#include "weft/graph/gradient_rules.h"
#include "weft/graph/loop.h"
#include "weft/graph/ops.h"

namespace weft {
namespace {

Tensor unconverted(const Tensor& x) { return x.node().is<op::Convert>() ? x.node().inputs[0] : x; }

// The gradient of a gather, which is zero in all other rows.
const op::ScatterAdd* as_sparse(const Tensor& term) {
  const auto* scatter = term.node().as<op::ScatterAdd>();
  return scatter != nullptr && is_zeros(term.node().inputs[0]) ? scatter : nullptr;
}

// If an inner loop sums `term` in float32 for nothing else, the zeros that it starts from.
Tensor start_of_inner_sum(const Tensor& term, const Tensors& all_terms) {
  const Tensor total = unconverted(term);
  const auto* inner = total.node().as<op::Scan>();
  if (inner == nullptr || !inner->usual_steps || total.dtype() != DType::kFloat32) return {};
  const Tensor& start = total.node().inputs[inner->constants + total.index()];
  const auto is_used_once = [&](const Tensor& x) { return uses_of(x, all_terms) == 1; };
  return is_zeros(start) && std::ranges::all_of(Tensors{term, total, start}, is_used_once)
             ? start
             : Tensor();
}

Tensor plus(const Tensor& total, const Tensor& term) {
  const op::ScatterAdd* sparse = as_sparse(term);
  if (sparse == nullptr) return total + term;
  const Tensors& in = term.node().inputs;
  return emit(*sparse, {total, in[1], convert(in[2], total.dtype())})[0];
}

// One step's gradients for the wanted constants, of the body's own inputs and the cotangents.
Tensors step_gradients(const op::Scan& scan, const std::vector<bool>& wanted,
                       const Tensors& cotangents) {
  const Tensors& inputs = scan.body->inputs;
  const Tensors carried(inputs.begin() + scan.constants,
                        inputs.begin() + scan.constants + scan.carries);
  Tensors sources = carried;
  for (int i = 0; i < scan.constants; ++i) {
    if (wanted[i]) sources.push_back(inputs[i]);
  }
  Tensors gradients = linearize(scan.body->outputs, sources).pullback(cotangents);
  const bool only_adds = std::equal(cotangents.begin(), cotangents.end(), gradients.begin());
  if (!only_adds ||
      std::find(wanted.begin() + scan.constants + scan.carries, wanted.end(), true) != wanted.end())
    fail("a counted loop has a gradient only if it adds functions of its constants");
  gradients.erase(gradients.begin(), gradients.begin() + scan.carries);
  return gradients;
}

// What a sum of `term` starts from. Rows that are added to only once need no wider type.
Tensor start_of_sum(const Tensor& term, const Tensor& so_far) {
  const op::ScatterAdd* sparse = as_sparse(term);
  const DType dtype = sparse != nullptr && sparse->is_unique ? term.dtype() : DType::kFloat32;
  if (!so_far) return zeros({dtype, term.shape()});
  return unconverted(so_far).dtype() == dtype ? unconverted(so_far) : convert(so_far, dtype);
}

}  // namespace

Tensors add_counted_gradients(const op::Scan& scan, const Tensors& inputs,
                              const std::vector<bool>& wanted, const Tensors& cotangents,
                              Tensors so_far) {
  TensorMap bound;
  Tensors arriving;
  for (const Tensor& cotangent : cotangents) {
    arriving.push_back(cotangent ? input("", cotangent.type()) : Tensor());
    if (cotangent) bound[arriving.back()] = cotangent;
  }
  const Tensors gradients = step_gradients(scan, wanted, arriving);
  std::vector<int> operands;
  Tensors terms;
  auto gradient = gradients.begin();
  for (int i = 0; i < scan.constants; ++i) {
    if (!wanted[i]) continue;
    if (const Tensor& term = *gradient++) {
      operands.push_back(i);
      terms.push_back(term);
    }
  }
  if (terms.empty()) return so_far;

  Tensors totals;
  for (size_t n = 0; n < terms.size(); ++n)
    totals.push_back(start_of_sum(terms[n], so_far[operands[n]]));
  Loop loop(scan.steps);
  loop.run_only(inputs[0], scan.usual_steps.value());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (i < scan.constants) bound[scan.body->inputs[i]] = inputs[i];
    if (i >= scan.constants + scan.carries) bound[scan.body->inputs[i]] = loop.slice(inputs[i]);
  }
  Tensors starts;
  for (size_t n = 0; n < terms.size(); ++n) {
    totals[n] = loop.carry(totals[n]);
    if (starts.emplace_back(start_of_inner_sum(terms[n], terms))) bound[starts[n]] = totals[n];
  }
  terms = replay(terms, std::move(bound));
  for (size_t n = 0; n < terms.size(); ++n)
    loop.set_next(totals[n], starts[n] ? unconverted(terms[n]) : plus(totals[n], terms[n]));
  loop.finish();
  for (size_t n = 0; n < terms.size(); ++n) so_far[operands[n]] = loop.last(totals[n]);
  return so_far;
}

}  // namespace weft
