#pragma once

#include <string>

#include "weft/base/function_ref.h"
#include "weft/train/step_programs.h"

namespace weft {

// One of the ways in which a train step can trade time for memory.
struct StepForm {
  std::string remat_name;
  RematPolicy remat;
  LayerSchedule layers;
  Program program;
};

// The best schedule that keeps the layers in a loop.
LayerSchedule looped_schedule(const StepPrograms& programs, const Program& program);

// Tries the forms that the keys allow, from the fastest to the smallest, and gives the first that
// fits with a margin, or else the last. `fullness` compiles or simulates a form, and gives the
// share of the memory that it needs. Its last call is for the result.
StepForm first_fitting_form(const StepPrograms& programs, int64_t available_bytes,
                            FunctionRef<double(const StepForm&)> fullness);

// Tells the user of a schedule that the keys would not lead them to expect.
void log_layer_schedule(const StepPrograms& programs, const StepForm& form);

}  // namespace weft
