"""NVIDIA's driver as far as the runner asks it, as a real shared library."""

import subprocess

from support import needs

_SOURCE = """
#include <cstdlib>
static int setting(const char* name) { return std::atoi(std::getenv(name)); }
extern "C" {
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { *version = setting("DRIVER_CUDA"); return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int) {
  if (attribute == 20) *value = setting("COMPUTE_MODE");
  else if (attribute == 75) *value = setting("CAPABILITY") / 10;
  else if (attribute == 76) *value = setting("CAPABILITY") % 10;
  else return 1;
  return 0;
}
}
"""


def driver_in(folder):
    command = [needs.program("g++"), "-shared", "-fPIC", "-xc++", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=_SOURCE, text=True, check=True)
    return {"LD_LIBRARY_PATH": folder, "DRIVER_CUDA": 13000, "CAPABILITY": 90, "COMPUTE_MODE": 0}
