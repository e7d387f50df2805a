#include "driver/options.h"

#include <cstdio>

#include "driver/pipeline.h"
#include "lang/source.h"
#include "offload/dnnl/dnnl.h"
#include "support/file.h"
#include "support/ranges.h"

namespace tenon::driver {
namespace {

/// Makes a file's stem into a name for its model.
std::string default_name(std::string_view stem) {
  if (stem.empty()) return "model";
  std::string name;
  for (const char byte : stem) {
    if (!lang::continues_character(byte))
      name += is_identifier(std::string{'_', byte}) ? byte : '_';
  }
  return is_identifier(name) && name[0] != '_' && name != "tenon" ? name : "model_" + name;
}

Tensor to_tensor(const std::string& name, Constant constant) {
  const std::optional<DType> dtype = dtype_named(constant.dtype);
  if (!dtype) {
    throw Error(ErrorKind::Input, "constant {} has type {}, which no model takes", quote(name),
                constant.dtype);
  }
  const int64_t bytes = element_count(constant.shape) * byte_size(*dtype);
  if (std::ssize(constant.bytes) != bytes) {
    throw Error(ErrorKind::Input, "constant {} has {} bytes, but its type and shape need {}",
                quote(name), constant.bytes.size(), bytes);
  }
  const Bytes owned = own_bytes(std::move(constant.bytes));
  return {
      *dtype, constant.shape, {owned.owner, reinterpret_cast<const std::byte*>(owned.view.data())}};
}

Executor find_executor(const std::string& name) {
  if (name == "aot") return Executor::Aot;
  if (name == "vm") return Executor::Vm;
  if (name == "interpreter") return Executor::Interpreter;
  general_error("there is no executor {}; the executors are aot, vm and interpreter", quote(name));
}

offload::Backend find_backend(const std::string& name) {
  if (name == "dnnl") return offload::dnnl::backend();
  general_error("there is no back end {} in C++, only dnnl; the others need Python", quote(name));
}

std::vector<DType> find_precisions(const std::string& name) {
  if (name.empty()) return {};
  // Products that int8 does not serve, such as attention's, take bfloat16 where that is faster.
  if (name == "int8") return {DType::BFloat16};
  if (name == "auto") return {DType::BFloat16, DType::Float16};
  if (name != "bfloat16" && name != "float16") {
    general_error("there is no precision {}; the precisions are auto, bfloat16, float16 and int8",
                  quote(name));
  }
  return {dtype_named(name).value()};
}

/// A target that lacks the named precision keeps float32, but only if the caller can be warned.
void check_precision(const Options& options, const Variants& variants, DType type) {
  if (std::ranges::any_of(variants, [&](const Target& one) { return one.multiplies(type); }))
    return;
  const std::string lack =
      text("target {} has no fast instruction to multiply in {}", options.target, type);
  if (!options.on_warning) general_error("{}", lack);
  options.on_warning(lack + ", so products stay float32");
}

bool gains_from_int8(const Variants& variants) {
  const Target& best = variants[0];
  const QuantizedTypes types = preferred_quantized_types(variants);
  const MatrixInstruction* bytes = best.find_instruction(
      {types.lhs, DType::Int8, {-types.largest_weight, types.largest_weight}});
  // A GPU lists only the instructions of its tensor cores, which beat its float32.
  const MatrixInstruction* floats = best.find_instruction({DType::Float32, DType::Float32});
  return types.avoids_floats ||
         (bytes != nullptr &&
          (floats == nullptr || bytes->cycles_per_product() < floats->cycles_per_product()));
}

void print_warning(const std::string& message) {
  std::fputs(text("tenon: warning: {}\n", message).c_str(), stderr);
}

}  // namespace

Settings::Settings(Options options, const std::filesystem::path& model,
                   const offload::Backends& more_backends)
    : bindings{options.shapes, {}, {}, options.typical},
      name(options.name.empty() ? default_name(model.stem().string()) : options.name),
      precisions(find_precisions(options.precision)),
      requested_target(options.target),
      requested_platform(options.platform),
      variants(find_variants(options.target, {precisions}, options.platform)),
      opt_level(options.opt_level),
      disabled_passes(options.disable_passes),
      executor(find_executor(options.executor)),
      quantizes(options.precision == "int8"),
      rounds_activations(quantizes),
      state(options.state),
      padding(options.padding),
      backends(concat(map(options.offload, find_backend), more_backends)),
      parameters(options.parameters),
      warn(options.on_warning ? options.on_warning : print_warning),
      inform(options.on_info ? options.on_info : [](const std::string&) {}) {
  std::error_code ignored;
  this->model = absolute(model, ignored);
  for (auto& [input, constant] : options.constants)
    bindings.constants.emplace(input, to_tensor(input, std::move(constant)));
  for (const auto& [symbol, value] : options.typical) {
    if (value < 1 || value > kLargestSize)
      general_error("the typical value of {} must be a positive size, not {}", quote(symbol),
                    value);
  }
  if (!padding.empty() && (!state.empty() || target().emits_c()))
    general_error("padding cannot be skipped in a session, or for the target c");
  // The runtime's own symbols start with "tenon".
  if (!is_identifier(name) || name == "tenon")
    general_error("{} cannot be the name: it must be an identifier in C, other than 'tenon'",
                  quote(name));
  if (opt_level < 0 || opt_level > 2)
    general_error("the optimisation level is 0, 1 or 2, not {}", opt_level);
  for (const std::string& pass : disabled_passes) {
    if (contains(optional_passes(), pass)) continue;
    general_error("there is no pass {}; the passes are {}", quote(pass),
                  join(optional_passes(), ", "));
  }
  if (executor == Executor::Interpreter && !backends.empty())
    general_error("the interpreter cannot offload; use another executor");
  if (target().platform.is_foreign() && !backends.empty())
    general_error("offloading is only for Linux, not for {}", target().platform.title);
  const std::optional<Device>& device = target().device;
  for (const offload::Backend& backend : backends) {
    if (backend.is_for_cuda ? device && device->api == Api::Cuda : !device) continue;
    general_error("the back end {} is for {}, not for target {}", quote(backend.name),
                  backend.is_for_cuda ? "target cuda" : "CPUs", options.target);
  }
  if (!options.weights.empty()) weights = find_weight_format(options.weights);
  if (precisions.size() == 1 && !quantizes) check_precision(options, variants, precisions[0]);
  if (quantizes && !gains_from_int8(variants)) {
    warn(
        text("target {} multiplies int8 no faster than float32, so the model gets smaller but may "
             "be slower",
             options.target));
  }
  if (!options.tuning.empty()) log = read_tuning_log(options.tuning, warn);
}

void Settings::expect_language() {
  if (target().emits_c() || executor == Executor::Interpreter)
    unsupported("a language model needs the target of a CPU or a GPU, and the executor aot or vm");
  if (!bindings.shapes.empty() || !bindings.constants.empty() || !state.empty() ||
      !backends.empty() || !padding.empty())
    general_error("a language model takes no shapes, constants, state, offload or padding");
  if (std::exchange(quantizes, false) && !weights) weights = find_weight_format("int8");
  if (weights) weights->is_for_language = true;
  is_for_language = true;
  rounds_activations = !target().device;
}

std::string Settings::target_names() const {
  // A variant and its float32 twin are neighbours, and have one name.
  std::vector<std::string> names = map(variants, &Target::name);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return join(names, ",");
}

bool Settings::is_on(std::string_view pass) const {
  ensure(contains(optional_passes(), pass), "an optional pass is listed");
  return opt_level > 0 && !contains(disabled_passes, pass);
}

}  // namespace tenon::driver
