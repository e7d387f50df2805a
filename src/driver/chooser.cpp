#include "driver/chooser.h"

#include <set>

#include "support/error.h"
#include "support/ranges.h"

namespace tenon::driver {
namespace {

/// Returns a value for every parameter, each the nearest legal one to what is given.
Parameters completed(const Task& task, const Parameters& given) {
  Decider decider(given, true);
  task.decide(decider);
  return decider.values();
}

/// Says why the parameters are illegal, if they are.
std::optional<std::string> objection_to(const Task& task, const Parameters& given) try {
  Decider decider(given);
  task.decide(decider);
  return std::nullopt;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::General) throw;
  return error.what();
}

}  // namespace

Chooser::Chooser(const Settings& settings) : settings_(settings) {
  for (const auto& [name, parameters] : settings.parameters)
    unused_[name] = text("no kernel computes {}, or has that key", quote(name));
}

Parameters Chooser::choose(Task task) {
  Parameters parameters = look_up(task);
  ++calls_[task.key];
  // A GEMV kernel packs as its general kernel does, so that the weights are stored once.
  if (const std::optional<Task> general = task.general()) {
    const Parameters shared = look_up(*general);
    if (shared.contains(kPackingParameter) && completed(task, {}).contains(kPackingParameter)) {
      parameters[kPackingParameter] = shared.at(kPackingParameter);
      parameters = completed(task, parameters);
    }
  }
  task.parameters = parameters;
  tasks_.push_back(std::move(task));
  return parameters;
}

Parameters Chooser::look_up(const Task& task) {
  if (const std::optional<Plan>& plan = settings_.plan) {
    const auto found = plan->find(task.key);
    if (found == plan->end() || found->second.empty()) return {};
    return found->second[calls_[task.key] % found->second.size()];
  }
  const std::optional<Parameters> given = by_hand(task);
  return given ? *given : from_log(task);
}

std::optional<Parameters> Chooser::by_hand(const Task& task) {
  // A node's name means the kernel for any number of rows, and not its GEMV kernel.
  const auto names =
      filter(concat(names_in(task.kernel.general ? Origins() : task.origins), {task.key}),
             [&](const std::string& name) { return settings_.parameters.contains(name); });
  if (names.empty()) return std::nullopt;
  Parameters given;
  for (const std::string& name : names) {
    for (const auto& [parameter, value] : settings_.parameters.at(name)) given[parameter] = value;
  }
  const std::optional<std::string> objection = objection_to(task, given);
  if (!objection) {
    for (const std::string& name : names) unused_.erase(name);
    return given;
  }
  const std::string message = text("the kernel of {}: {}", quote(names[0]), *objection);
  for (const auto& [parameter, value] : completed(task, given)) {
    if (given.contains(parameter)) general_error("{}", message);
  }
  // This kernel has none of the parameters, so they may be for another part of the same node.
  for (const std::string& name : names) {
    if (unused_.contains(name)) unused_[name] = message;
  }
  return std::nullopt;
}

Parameters Chooser::from_log(const Task& task) {
  if (!settings_.log) return {};
  const auto found = settings_.log->choices.find({task.key, task.target.name});
  if (found == settings_.log->choices.end()) return {};
  const Parameters& parameters = found->second.parameters;
  if (const auto objection = objection_to(task, parameters)) {
    misfits_[task.key] = *objection;
    return {};
  }
  matched_[found->first] = !parameters.empty();
  return parameters;
}

void Chooser::report_on_log() const {
  const TuningLog& log = settings_.log.value();
  for (const auto& [key, reason] : misfits_)
    settings_.warn(text("{}: skipped the record of kernel {}: {}", log.path, key, reason));
  std::set<std::pair<std::string, std::string>> kernels;
  for (const Task& task : tasks_) kernels.emplace(task.key, task.target.name);
  std::map matched = matched_;
  std::erase_if(matched, [&](const auto& one) { return !kernels.contains(one.first); });
  const std::string summary =
      text("{}: {} of {} kernels matched", log.path, matched.size(), kernels.size());
  if (!matched.empty()) {
    const auto tuned = std::ranges::count_if(matched, [](const auto& one) { return one.second; });
    settings_.inform(text("{}, and {} of those are tuned", summary, tuned));
    return;
  }
  std::set<std::string> targets;
  for (const auto& [kernel, choice] : log.choices) targets.insert(choice.target);
  const bool is_stale = targets.contains(settings_.target().name);
  settings_.warn(targets.empty()
                     ? summary + "; it has no confirmed choice"
                     : text("{}; its choices are for {}{}", summary, join(targets, ", ", quote),
                            is_stale
                                ? ", but for other kernels or another version of Tenon: tune again"
                                : ""));
}

std::vector<Task> Chooser::finish() && {
  if (tasks_.empty() || settings_.plan) return std::move(tasks_);
  if (!unused_.empty()) general_error("{}", unused_.begin()->second);
  if (settings_.log) report_on_log();
  return std::move(tasks_);
}

}  // namespace tenon::driver
