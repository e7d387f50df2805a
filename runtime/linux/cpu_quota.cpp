#include "runtime/linux/cpu_quota.h"

#include "runtime/linux/libc.h"

namespace tenon::runtime {
namespace {

constexpr size_t kLongestPath = 1024;

/// Reads up to two numbers from a file. One that the file does not give keeps its value.
void read_numbers(const char* folder, const char* name, long* first, long* second) {
  char path[2 * kLongestPath];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  void* file = fopen(path, "re");
  if (file == nullptr) return;
  fscanf(file, "%ld %ld", first, second);  // NOLINT(bugprone-unchecked-string-to-number-conversion)
  fclose(file);
}

/// Returns one control group's quota, under version 1 or 2 of the interface, or 0.
long quota_in(const char* folder) {
  long quota = 0;
  long period = 0;
  long unused = 0;
  read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused);
  read_numbers(folder, "cpu.cfs_period_us", &period, &unused);
  read_numbers(folder, "cpu.max", &quota, &period);
  if (quota <= 0 || period <= 0) return 0;
  return quota > period ? quota / period : 1;
}

long tighter(long quota, long other) {
  return quota == 0 || (other != 0 && other < quota) ? other : quota;
}

/// Returns the least quota from `group` up to the root. A container may see only its own group, as
/// the root, and then the other folders are just missing.
long quota_from(const char* root, const char* hierarchy, const char* group) {
  long quota = 0;
  for (int length = static_cast<int>(strlen(group)); length >= 0; --length) {
    if (group[length] != '/' && group[length] != '\0') continue;
    char folder[kLongestPath];
    snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%.*s", root, hierarchy, length, group);
    quota = tighter(quota, quota_in(folder));
  }
  return quota;
}

}  // namespace

long cpu_quota(const char* root) {
  char line[kLongestPath];
  snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
  void* file = fopen(line, "re");
  if (file == nullptr) return 0;
  long quota = 0;
  // Each line is `number:controllers:group`, and version 2's has no controllers.
  while (fscanf(file, " %1023[^\n]", line) == 1) {
    const char* group = strstr(line, ":/");
    if (group == nullptr) continue;
    if (strncmp(line, "0::", 3) == 0) quota = tighter(quota, quota_from(root, "", group + 1));
    if (strstr(line, ":cpu:") != nullptr || strstr(line, ":cpu,") != nullptr ||
        strstr(line, ",cpu:") != nullptr)
      quota = tighter(quota, quota_from(root, "/cpu", group + 1));
  }
  fclose(file);
  return quota;
}

}  // namespace tenon::runtime
