#pragma once

#include "weft/base/text.h"
#include "weft/io/json_fwd.h"

// What Transformers' config classes add to a config.json, by its model_type.
namespace weft {

// With each alias under its field's own name, and the defaults of the fields that are left out.
Json with_class_defaults(Json fields);

// The noises and losses that Transformers would apply in training alone, each as "field=value".
Strings training_fields_of(const Json& fields);

// Sets to zero those whose default is not.
void turn_off_training_noise(Json& fields);

}  // namespace weft
