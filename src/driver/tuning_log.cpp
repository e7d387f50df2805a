#include "driver/tuning_log.h"

#include <nlohmann/json.hpp>

#include "support/error_context.h"
#include "support/file.h"

namespace tenon::driver {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kRecordStart = "{\"format\"";

/// Splits at the start of each record too, since a log with a cut end may be joined to another.
std::vector<std::string_view> split_records(std::string_view rest) {
  std::vector<std::string_view> records;
  if (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
  while (!rest.empty()) {
    std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    while (!line.empty()) {
      const std::string_view record = line.substr(0, line.find(kRecordStart, 1));
      line.remove_prefix(record.size());
      if (record.find_first_not_of(" \t") != record.npos) records.push_back(record);
    }
  }
  return records;
}

/// Returns false, or throws one of the JSON library's errors, if the record is damaged.
bool add_record(const Json& entry, TuningLog& log) {
  LogRecord record{entry.at("kernel"), entry.at("target"), {}};
  for (const auto& [name, value] : entry.at("parameters").get_ref<const Json::object_t&>()) {
    if (!value.is_number_integer() || (value.is_number_unsigned() && value.get<int64_t>() < 0))
      return false;
    record.parameters[name] = value;
  }
  if (entry.at("kind") == "trial") {
    record.workload = entry.at("workload");
    record.status = entry.at("status");
    record.cost = entry.at("cost");
    if (record.cost < 0) return false;
    log.trials.push_back(std::move(record));
    return true;
  }
  record.time = entry.at("time");
  if (entry.at("kind") != "choice" || record.time < 0) return false;
  LogRecord& latest = log.choices[{record.kernel, record.target}];
  if (record.time >= latest.time) latest = std::move(record);
  return true;
}

enum class Outcome : uint8_t { Read, Newer, Damaged };

Outcome read_record(std::string_view record, TuningLog& log) try {
  const Json entry = Json::parse(record);
  if (entry.at("format").get<double>() > kLogFormat) return Outcome::Newer;
  return add_record(entry, log) ? Outcome::Read : Outcome::Damaged;
} catch (const Json::exception&) {
  return Outcome::Damaged;
}

}  // namespace

TuningLog read_tuning_log(const std::filesystem::path& path, const Notify& warn) {
  TuningLog log{path};
  const Bytes file = with_context(log.path, [&] { return map_file(path); });
  int64_t damaged = 0;
  int64_t newer = 0;
  bool is_first = true;
  for (const std::string_view record : split_records(file.view)) {
    const Outcome outcome = read_record(record, log);
    const bool starts_right = record.starts_with(kRecordStart) || kRecordStart.starts_with(record);
    if (std::exchange(is_first, false) && outcome == Outcome::Damaged && !starts_right)
      general_error("{}: it is not a tuning log", log.path);
    const bool is_cut =
        starts_right && std::ranges::count(record, '{') > std::ranges::count(record, '}');
    damaged += outcome == Outcome::Damaged && !is_cut ? 1 : 0;
    newer += outcome == Outcome::Newer ? 1 : 0;
  }
  if (damaged > 0) warn(text("{}: skipped records that are damaged: {}", log.path, damaged));
  if (newer > 0) warn(text("{}: skipped records that need a newer Tenon: {}", log.path, newer));
  return log;
}

}  // namespace tenon::driver
