#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>

#include <memory>
#include <mutex>
#include <vector>

#include "codegen/gpu/compilers.h"
#include "support/error.h"

namespace tenon::codegen {
namespace {

/// Adds the execution mode `SignedZeroInfNanPreserve`, for which GLSL has no word. Without it, a
/// driver may assume that no float is infinite or NaN, and may ignore the sign of zero.
void preserve_special_floats(std::vector<uint32_t>& words) {
  constexpr int kHeaderWords = 5;
  constexpr int kLengthShift = 16;
  enum Op : uint8_t { ExecutionMode = 16, Capability = 17 };
  constexpr uint32_t kDeclaration = (2 << kLengthShift) | Capability;
  constexpr uint32_t kFloat64Capability = 10;
  constexpr uint32_t kPreserveCapability = 4466;
  constexpr uint32_t kPreserveMode = 4461;
  std::vector<uint32_t> widths{32};
  // The capabilities come first, and each shader has the mode that gives the size of its group.
  size_t next = kHeaderWords;
  for (; static_cast<uint16_t>(words.at(next)) != ExecutionMode;
       next += words[next] >> kLengthShift) {
    if (words[next] == kDeclaration && words[next + 1] == kFloat64Capability) widths.push_back(64);
  }
  const uint32_t entry = words[next + 1];
  for (const uint32_t width : widths) {
    words.insert(words.begin() + static_cast<ptrdiff_t>(next),
                 {(4 << kLengthShift) | ExecutionMode, entry, kPreserveMode, width});
  }
  words.insert(words.begin() + kHeaderWords, {kDeclaration, kPreserveCapability});
}

}  // namespace

std::string glsl_to_spirv(const std::string& source) {
  static std::once_flag initialised;
  std::call_once(initialised, glslang_initialize_process);
  const glslang_input_t input{.language = GLSLANG_SOURCE_GLSL,
                              .stage = GLSLANG_STAGE_COMPUTE,
                              .client = GLSLANG_CLIENT_VULKAN,
                              .client_version = GLSLANG_TARGET_VULKAN_1_2,
                              .target_language = GLSLANG_TARGET_SPV,
                              .target_language_version = GLSLANG_TARGET_SPV_1_5,
                              .code = source.c_str(),
                              .default_version = 450,
                              .default_profile = GLSLANG_NO_PROFILE,
                              .messages = GLSLANG_MSG_DEFAULT_BIT,
                              .resource = glslang_default_resource()};
  const std::unique_ptr<glslang_shader_t, decltype(&glslang_shader_delete)> shader(
      glslang_shader_create(&input), glslang_shader_delete);
  if (glslang_shader_preprocess(shader.get(), &input) == 0 ||
      glslang_shader_parse(shader.get(), &input) == 0)
    internal_error("invalid GLSL: {}", glslang_shader_get_info_log(shader.get()));
  const std::unique_ptr<glslang_program_t, decltype(&glslang_program_delete)> program(
      glslang_program_create(), glslang_program_delete);
  glslang_program_add_shader(program.get(), shader.get());
  if (glslang_program_link(program.get(),
                           GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT) == 0)
    internal_error("invalid GLSL: {}", glslang_program_get_info_log(program.get()));
  glslang_program_SPIRV_generate(program.get(), input.stage);
  const uint32_t* first = glslang_program_SPIRV_get_ptr(program.get());
  std::vector words(first, first + glslang_program_SPIRV_get_size(program.get()));
  preserve_special_floats(words);
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint32_t)};
}

}  // namespace tenon::codegen
