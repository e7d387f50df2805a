// A `.wasm` file is a valid module, laid out so that `runtime/wasm/model.mjs` can read it in one
// pass, and hand the engine only the code:
//
//   the magic number and version
//   the custom section "tenon": the format, the bytes of the plan and of the code, and the plan
//   the code's sections
//   the custom section "tenon.weights"
//
// The plan is JSON. It says where the weights go, and has the description as JavaScript needs it.

#include "codegen/web/module.h"

#include <nlohmann/json.hpp>

#include "loader/artefact_file.h"
#include "loader/session_table.h"
#include "support/dtype.h"
#include "support/embedded.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::codegen::web {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMagicBytes = 8;

/// The size takes five bytes, whatever it is.
std::string custom_section_head(std::string_view name, size_t bytes) {
  const size_t size = 1 + name.size() + bytes;
  std::string head(1, '\0');
  for (const int shift : {0, 7, 14, 21}) head += static_cast<char>((size >> shift) | 0x80);
  return head + static_cast<char>(size >> 28) + static_cast<char>(name.size()) + std::string(name);
}

std::string as_text(const Json& value) { return value.dump(-1, ' ', true); }

/// A type that JavaScript lacks is held as its bits.
std::string typed_array_of(DType type) {
  const int bits = 8 * byte_size(type);
  if (type == DType::Float32 || type == DType::Float64) return text("Float{}Array", bits);
  const bool has_sign = is_integer(type) && is_signed(type) && info(type).bits >= 8;
  return text("{}{}{}Array", bits == 64 ? "Big" : "", has_sign ? "Int" : "Uint", bits);
}

/// Each part of a value that is not one tensor is a port with a name of its own.
Json describe_port(const Json& port) {
  const std::string part = port.at("part");
  const std::string dtype = port.at("dtype");
  std::string name = port.at("name");
  if (part != "tensor") name += "." + (part == "elements" ? dtype : part);
  const DType type = dtype_named(dtype).value();
  return {{"name", name},
          {"type", dtype},
          {"dims", port.at("shape")},
          {"array", typed_array_of(type)},
          {"code", info(type).dlpack_code},
          {"bits", 8 * byte_size(type)}};
}

Json plan_of(std::string_view description) {
  const Json model = Json::parse(description);
  if (model.contains("language")) {
    const Json& language = model.at("language");
    return {{"language",
             {{"vocabulary", language.at("vocabulary")}, {"context", language.at("context")}}}};
  }
  const bool has_names = model.contains("entries");
  Json entries = Json::array();
  for (const Json& entry : has_names ? model.at("entries") : Json::array({model})) {
    const std::string name = has_names ? entry.at("name") : "";
    entries.push_back({{"name", name},
                       {"run", has_names ? "run_" + name : "run"},
                       {"inputs", map(entry.at("inputs"), describe_port)},
                       {"outputs", map(entry.at("outputs"), describe_port)}});
  }
  for (const SessionTable& table : exported_sessions(description)) {
    entries[table.entry]["session"] = {
        {"create", has_names ? "session_create_" + table.entry_name : "session_create"},
        {"state", table.state_inputs},
        {"inputs", table.given_inputs},
        {"outputs", table.shown_outputs}};
  }
  return {{"entries", entries}, {"strings", model.value("strings", Json::array())}};
}

/// The line by which Tenon knows a file of its own.
std::string first_line(std::string_view description) {
  return text("/* The model {}, compiled by Tenon. */\n",
              Json::parse(description).at("name").get<std::string>());
}

/// The type of an object with some of the ports, or with all if `positions` is null.
std::string record_type(const Json& ports, bool is_input, const Json& positions = {}) {
  const auto field = [&](const Json& port) {
    const std::string array = port.at("array");
    return text("    {}: Tensor<{}{}>;\n", as_text(port.at("name")), array,
                is_input && array == "Uint8Array" ? " | Uint8ClampedArray" : "");
  };
  const Json chosen =
      positions.is_null() ? ports : Json(map(positions, [&](size_t i) { return ports.at(i); }));
  return "{\n" + join(chosen, "", field) + "  }";
}

std::string entry_type(const Json& entry) {
  const Json& inputs = entry.at("inputs");
  const Json& outputs = entry.at("outputs");
  std::string type =
      text("Runnable<{}, {}>", record_type(inputs, true), record_type(outputs, false));
  if (!entry.contains("session")) return type;
  const Json& session = entry.at("session");
  return text("{0} & {{\n  session(state: {1}): Session<{1}, {2}, {3}>;\n}}", type,
              record_type(inputs, false, session.at("state")),
              record_type(inputs, true, session.at("inputs")),
              record_type(outputs, false, session.at("outputs")));
}

std::string model_type(const Json& plan) {
  if (plan.contains("language")) {
    return "{\n  readonly vocabulary: number;\n  readonly context: number;\n"
           "  sequence(context?: number): Sequence;\n}";
  }
  const std::string named = join(plan.at("entries"), "", [](const Json& entry) {
    const std::string name = entry.at("name");
    return name.empty() ? "" : text("\n  {}: {};\n", as_text(name), entry_type(entry));
  });
  return text("{} & {{\n  readonly strings: string[];\n  readonly entries: {{{}}};\n}}",
              entry_type(plan.at("entries").at(0)), named);
}

}  // namespace

std::string module_head(std::string_view description, std::string_view code, const Memory& memory) {
  const std::string gap = custom_section_head("tenon.weights", memory.weight_bytes);
  Json plan = plan_of(description);
  plan["pages"] = memory.pages;
  plan["shared"] = memory.is_shared;
  plan["weights"] = {
      {"gap", gap.size()}, {"address", kWeightsAddress}, {"bytes", memory.weight_bytes}};
  const std::string json = as_text(plan);
  const std::string_view sections = code.substr(kMagicBytes);
  const std::array<uint32_t, 3> numbers{kArtefactFormat, static_cast<uint32_t>(json.size()),
                                        static_cast<uint32_t>(sections.size())};
  return text("{}{}{}{}{}{}", code.substr(0, kMagicBytes),
              custom_section_head("tenon", sizeof numbers + json.size()),
              std::string_view(reinterpret_cast<const char*>(numbers.data()), sizeof numbers), json,
              sections, gap);
}

std::string es_module(std::string_view description, const std::string& file_name) {
  // Bundlers find the file by this very expression, so the name is percent-encoded here.
  const std::string url = join(file_name, "", [](char byte) {
    const bool is_plain = is_identifier(std::string{'_', byte}) || byte == '.' || byte == '-';
    return is_plain ? std::string(1, byte) : text("%{:02X}", static_cast<uint8_t>(byte));
  });
  return text("{}const DEFAULT_SOURCE = new URL(\"./{}\", import.meta.url);\n\n{}",
              first_line(description), url, embedded_file("include", "model.mjs"));
}

std::string type_declarations(std::string_view description) {
  return text("{}\n{}\nexport type Model = Loaded & {};\n", first_line(description),
              embedded_file("include", "model.d.mts"), model_type(plan_of(description)));
}

}  // namespace tenon::codegen::web
