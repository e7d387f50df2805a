#include "loader/session_table.h"

#include <map>
#include <nlohmann/json.hpp>

#include "support/dtype.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace {

using Json = nlohmann::json;

[[noreturn]] void damaged() { general_error("the artefact's description is damaged"); }

/// The neighbouring ports that carry one input or output.
struct Slot {
  std::string name;
  size_t first;
  size_t count;
};

std::vector<Slot> slots_of(const Json& ports) {
  std::vector<Slot> slots;
  for (size_t first = 0, last = 0; last < ports.size(); ++last) {
    const std::string part = ports[last].value("part", "tensor");
    if (part != "tensor" && part != "table" && part != "structure") continue;
    slots.push_back({ports[last].at("name"), first, last + 1 - first});
    first = last + 1;
  }
  return slots;
}

/// Fills in the ports that each of `state`'s outputs feeds.
void connect(std::vector<runtime::SessionPort>& ports, const Json& entry, const Json& state) {
  const std::vector<Slot> outputs = slots_of(entry.at("outputs"));
  for (const Slot& input : slots_of(entry.at("inputs"))) {
    const bool is_optional = entry.at("inputs")[input.first].value("part", "") == "presence";
    for (size_t part = 0; is_optional && part < input.count; ++part)
      ports[input.first + part].presence = static_cast<int64_t>(part);
    if (!state.contains(input.name)) continue;
    const auto output =
        std::ranges::find(outputs, state.at(input.name).get<std::string>(), &Slot::name);
    if (output == outputs.end() || output->count != input.count) damaged();
    for (size_t part = 0; part < input.count; ++part)
      ports[input.first + part].source = static_cast<int64_t>(output->first + part);
  }
}

/// The lengths of caches and the spans of overwritten state come in the order of their names, as a
/// JSON object's members do.
void mark_stores(std::vector<runtime::SessionPort>& ports, runtime::SessionPlan& plan,
                 const Json& entry, const Json& axes) {
  const std::vector<Slot> inputs = slots_of(entry.at("inputs"));
  for (const auto& [name, axis] : axes.items()) {
    const auto input = std::ranges::find(inputs, name, &Slot::name);
    if (input == inputs.end() || input->count != 1) damaged();
    runtime::SessionPort& port = ports[input->first];
    port.axis = axis;
    if (port.axis < 0) {
      port.spans = plan.overwritten_count++;
    } else {
      port.cache = plan.cache_count++;
    }
    if (!port.is_state() || port.axis >= port.rank ||
        std::ssize(entry.at("outputs")[port.source].at("shape")) != port.rank)
      damaged();
  }
}

}  // namespace

SessionTable::SessionTable(std::string_view description, size_t entry) try : entry(entry) {
  const Json model = Json::parse(description);
  const Json& own = model.contains("entries") ? model.at("entries").at(entry) : model;
  if (model.contains("entries")) entry_name = own.at("name");
  std::map<std::string, int64_t> symbols;
  const auto size_of = [&](const Json& size) -> int64_t {
    if (!size.is_string()) return size;
    return ~symbols.try_emplace(size, std::ssize(symbols)).first->second;
  };
  const Json& inputs = own.at("inputs");
  shapes_ = map(inputs, [&](const Json& input) { return map(input.at("shape"), size_of); });
  labels_ = map(inputs, [](const Json& input) {
    return "input " + quote(input.at("name").get<std::string>());
  });
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto dtype = dtype_named(inputs[i].at("dtype").get<std::string>());
    if (!dtype) damaged();
    ports_.push_back({labels_[i].c_str(), shapes_[i].data(), std::ssize(shapes_[i]),
                      info(*dtype).dlpack_code, int64_t{8} * byte_size(*dtype), -1, -1, -1, -1,
                      -1});
  }
  connect(ports_, own, model.at("state"));
  const Json axes = model.value("appending", Json::object())
                        .value(variant_name(entry, runtime::Variant::InPlace), Json::object());
  plan_ = {ports_.data(), std::ssize(ports_), std::ssize(own.at("outputs")), 0, 0};
  mark_stores(ports_, plan_, own, axes);

  for (size_t i = 0; i < ports_.size(); ++i)
    (ports_[i].is_state() ? state_inputs : given_inputs).push_back(i);
  const auto sources = map(ports_, &runtime::SessionPort::source);
  for (int64_t i = 0; i < plan_.output_count; ++i) {
    if (!contains(sources, i)) shown_outputs.push_back(i);
  }
} catch (const Json::exception&) {
  damaged();
}

std::vector<SessionTable> exported_sessions(std::string_view description) {
  const Json model = Json::parse(description);
  std::vector<SessionTable> tables;
  if (!model.value("exports_sessions", false)) return tables;
  const size_t count = model.contains("entries") ? model.at("entries").size() : 1;
  for (size_t entry = 0; entry < count; ++entry) {
    SessionTable table(description, entry);
    if (!table.state_inputs.empty()) tables.push_back(std::move(table));
  }
  return tables;
}

}  // namespace tenon
