#pragma once

// Reads the JSON Lines that the tuner appends to. `docs/tuning.md` gives the format.

#include <filesystem>
#include <functional>

#include "schedule/parameters.h"

namespace tenon::driver {

constexpr int kLogFormat = 1;

/// Receives a message for the user.
using Notify = std::function<void(const std::string&)>;

struct LogRecord {
  std::string kernel;
  std::string target;
  Parameters parameters;
  /// Only a trial has these three.
  std::string workload = {};
  std::string status = {};
  double cost = 0;
  /// Only a choice has a time.
  double time = 0;
};

struct TuningLog {
  /// The path as the user gave it.
  std::string path;
  std::vector<LogRecord> trials = {};
  /// The latest choice for each kernel's key and target.
  std::map<std::pair<std::string, std::string>, LogRecord> choices = {};
};

/// Skips a record that is cut short, and with a warning one that is damaged or of a newer format.
TuningLog read_tuning_log(const std::filesystem::path& path, const Notify& warn);

}  // namespace tenon::driver
