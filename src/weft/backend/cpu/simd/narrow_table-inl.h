// Chooses among the narrow matmuls.
namespace weft::cpu::HWY_NAMESPACE {

template <typename Isa, typename Weights>
NarrowKernels kernels_for() {
  if constexpr (is_integer(Weights::kFormat)) {
    return {Isa::kName, narrow_row<Weights>, multiply_narrow<Weights>};
  } else {
    return {Isa::kName, narrow_row<Weights>, Weights::multiply};
  }
}

template <template <typename> typename Weights, typename... Isas>
std::vector<NarrowKernels> supported_kernels(std::tuple<Isas...> /*instructions*/) {
  std::vector<NarrowKernels> found;
  ((Isas::is_supported() ? found.push_back(kernels_for<Isas, Weights<Isas>>()) : void()), ...);
  return found;
}

std::vector<NarrowKernels> narrow_table(const PackedLayout& layout) {
  if (layout.is_screen) return supported_kernels<ScreenWeights>(IntegerInstructions());
  if (layout.has_groups()) return supported_kernels<GroupedWeights>(IntegerInstructions());
  if (layout.format == NumberFormat::kInt8)
    return supported_kernels<Int8Weights>(IntegerInstructions());
  if (layout.format != NumberFormat::kBFloat16) return {};
  return supported_kernels<BFloat16Weights>(BFloat16Instructions());
}

}  // namespace weft::cpu::HWY_NAMESPACE
