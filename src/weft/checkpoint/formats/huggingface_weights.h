#pragma once

#include <deque>
#include <set>

#include "weft/base/error.h"
#include "weft/checkpoint/formats/tensor_store.h"
#include "weft/io/json.h"
#include "weft/io/safetensors.h"

namespace weft {

// Throws unless a text model's weights are plain, in FP8 by blocks, or in MXFP4.
void check_quantization(const Json& text_model);

// For a tensor or module of a model with several towers. Nothing for one of another tower.
std::optional<std::string> name_in_text_model(const std::string& name);

// A tensor's name, with a * for each layer's and expert's number.
std::string without_numbers(const std::string& name);

// The paths of a folder's safetensors files. Those of the Hub are downloaded.
std::set<std::string> weight_files(const std::string& folder);

// The tensors of a Hugging Face model's text part, under the names that it has alone, and those of
// its vision tower; as floats.
class HuggingFaceWeights {
 public:
  // `embedding` is that tensor's name. `is_part` says that the files hold other towers too.
  HuggingFaceWeights(const std::string& folder, const Json& text_model,
                     const std::string& embedding, bool is_part);

  // Whether both matrices are saved, and differ. Transformers then does not tie them.
  bool has_own_head() const;
  // A tied matrix may be saved under either name, or both. This leaves the embedding's.
  void merge_tied_copies();

  // The type of the embedding, which is never quantized; and the tensors that are float32 though it
  // is not, without their numbers.
  std::pair<DType, std::set<std::string>> stored_types() const;

  // Notes that it has been asked for, and any way in which it is not as wanted.
  void claim(const NamedShape& wanted, Problems& problems);
  // Of the text part.
  Strings unclaimed() const;

  // Of a tensor that was claimed without a problem.
  std::vector<float> read(const std::string& name, const Box& box) const;

 private:
  struct Place {
    const SafetensorsReader* file;
    const StoredTensor* tensor;
  };

  // Where an expert's matrix lies, if the files hold every expert's in one tensor.
  struct Fused {
    std::string name;
    int64_t expert;
    int64_t parts;  // The gate and up matrices share one, and this is the `part`th.
    int64_t part;
  };

  std::optional<Fused> fused(const std::string& name) const;
  void expect(const NamedShape& wanted, std::optional<DType> dtype, Problems& problems);
  std::vector<float> read_stored(const std::string& name, const Box& box) const;
  std::vector<float> read_fp8(const std::string& name, const Box& box) const;
  std::vector<float> read_mxfp4(const std::string& name, const Box& box) const;

  std::string embedding_;
  std::array<int64_t, 2> fp8_block_;
  std::deque<SafetensorsReader> files_;
  std::map<std::string, Place> places_;
  std::set<std::string> claimed_;
};

}  // namespace weft
