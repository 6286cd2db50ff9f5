#pragma once

#include "weft/backend/program_file.h"
#include "weft/backend/xla/xla_buffer.h"

namespace weft::xla {

class XlaExecutable final : public Executable {
 public:
  // `facts` lacks the executable and the configuration. `compiled` is empty if the compiler found
  // that the program cannot fit.
  XlaExecutable(const Program& lowered, Compiled compiled, ProgramFile facts,
                std::shared_ptr<LocalDevices> local);

  const Workspace& workspace() const override { return workspace_; }
  void run(const Buffers& buffers) override;

  ProgramFile to_file() const;

 private:
  Strings inputs_;
  Strings outputs_;
  std::map<std::string, TensorType> types_;
  Compiled compiled_;
  ProgramFile facts_;
  std::shared_ptr<LocalDevices> local_;
  Workspace workspace_;
};

}  // namespace weft::xla
