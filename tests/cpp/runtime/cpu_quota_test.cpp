#include "runtime/linux/cpu_quota.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>

namespace tenon::runtime {
namespace {

/// On a machine that has these groups for the process, and these files of groups.
long quota_with(const std::string& groups, const std::map<std::string, std::string>& files) {
  std::string root = testing::TempDir() + "groups-XXXXXX";
  EXPECT_NE(mkdtemp(root.data()), nullptr);
  const auto write = [&](const std::string& name, const std::string& contents) {
    const std::filesystem::path path = root + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << contents;
  };
  write("proc/self/cgroup", groups);
  for (const auto& [name, contents] : files) write("sys/fs/cgroup/" + name, contents);
  const long quota = cpu_quota(root.c_str());
  std::filesystem::remove_all(root);
  return quota;
}

TEST(CpuQuota, ThereMayBeNone) {
  EXPECT_EQ(quota_with("0::/\n", {{"cpu.max", "max 100000\n"}}), 0);
  EXPECT_EQ(quota_with("3:cpu:/\n",
                       {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}),
            0);
  EXPECT_EQ(cpu_quota("/no such folder"), 0);
}

TEST(CpuQuota, RoundsDownButNotToZero) {
  EXPECT_EQ(quota_with("0::/\n", {{"cpu.max", "250000 100000\n"}}), 2);
  EXPECT_EQ(quota_with("0::/\n", {{"cpu.max", "20000 100000\n"}}), 1);
}

TEST(CpuQuota, IsTheLeastFromTheGroupUpward) {
  EXPECT_EQ(quota_with("0::/a slice/app/worker\n", {{"a slice/cpu.max", "800000 100000\n"},
                                                    {"a slice/app/cpu.max", "300000 100000\n"},
                                                    {"a slice/app/worker/cpu.max", "max 100000\n"},
                                                    {"other/cpu.max", "100000 100000\n"}}),
            3);
}

TEST(CpuQuota, FollowsOnlyTheCpuControllerInVersionOne) {
  EXPECT_EQ(quota_with("5:cpuset:/other\n4:cpu,cpuacct:/app\n0::/\n",
                       {{"cpu/app/cpu.cfs_quota_us", "200000\n"},
                        {"cpu/app/cpu.cfs_period_us", "50000\n"},
                        {"cpu/other/cpu.cfs_quota_us", "1\n"},
                        {"cpu/other/cpu.cfs_period_us", "1\n"}}),
            4);
}

TEST(CpuQuota, AContainerMaySeeItsGroupAsTheTop) {
  EXPECT_EQ(quota_with("4:cpu,cpuacct:/docker/1234\n", {{"cpu/cpu.cfs_quota_us", "200000\n"},
                                                        {"cpu/cpu.cfs_period_us", "100000\n"}}),
            2);
}

}  // namespace
}  // namespace tenon::runtime
