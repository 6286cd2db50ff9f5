#pragma once

#include "support/backends.h"

namespace weft::testing {

// A back end that rewrites each operation first.
class Doctored final : public Backend {
 public:
  explicit Doctored(Rewriter rewrite, std::unique_ptr<Backend> inner = test_backend(),
                    int64_t max_documents = 0)
      : rewrite_(std::move(rewrite)), inner_(std::move(inner)), max_documents_(max_documents) {}

  std::string description() const override { return "a faulty chip"; }
  Target target(const CompileOptions& /*options*/) const override {
    return {.max_documents = max_documents_};
  }
  std::vector<int64_t> local_devices() const override { return inner_->local_devices(); }
  int64_t available_bytes() const override { return inner_->available_bytes(); }
  std::unique_ptr<Buffer> allocate(const TensorType& type) override {
    return inner_->allocate(type);
  }

  std::unique_ptr<Executable> compile(const Program& program,
                                      const CompileOptions& options) override {
    return inner_->compile(program.with_outputs(rewrite_all(program.function(), rewrite_).outputs),
                           options);
  }

 private:
  Rewriter rewrite_;
  std::unique_ptr<Backend> inner_;
  int64_t max_documents_;
};

}  // namespace weft::testing
