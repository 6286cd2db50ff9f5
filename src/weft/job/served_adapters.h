#pragma once

#include <set>

#include "weft/checkpoint/adapter.h"
#include "weft/decode/loaded_model.h"
#include "weft/job/job_spec.h"

// What a server must know of a model to answer for it in another's batch.
namespace weft {

// A model as it would be if it were served alone, with the same keys.
struct ModelAlone {
  // The job's own.
  static ModelAlone of(const JobSpec& spec, const Checkpoint& weights);
  // With those weights in place of the job's, and with that adapter if one is named. Throws unless
  // it has the architecture and the vocabulary of `own`.
  static ModelAlone beside(const ModelAlone& own, const JobSpec& spec, const Checkpoint& weights,
                           const std::string& adapter = "");

  Config config;
  Checkpoint checkpoint;
  ModelText text;
};

// The adapter without any copies of its base's weights. Throws if it cannot be mixed with others.
Adapter mixable_adapter(Adapter adapter, const Checkpoint& base, const ModelOptions& model);

// Checks adapters against one base. That reads all its weights, so each identity is checked once.
class BaseCheck {
 public:
  BaseCheck(Checkpoint base, OpenCheckpoints opened)
      : base_(std::move(base)), opened_(std::move(opened)) {}

  const Checkpoint& base() const { return base_; }
  // Throws if it was trained on other weights.
  void require(const Adapter& adapter);
  bool holds(const Adapter& adapter);

 private:
  Checkpoint base_;
  OpenCheckpoints opened_;
  std::set<Strings> known_;
};

}  // namespace weft
