#!/bin/sh
# Compiles the source tree in the current folder into a wheel in the folder $1.
# The builder's Python comes first on PATH, and the build's flags are in the environment.
set -eu

export CMAKE_PREFIX_PATH="${CMAKE_PREFIX_PATH:-$(python -c 'import sys; print(sys.prefix)')}"
if [ -z "${CXX:-}" ] && [ -n "${WANTED_GCC:-}" ]; then
  if command -v "g++-$WANTED_GCC" >/dev/null; then
    export CC="gcc-$WANTED_GCC" CXX="g++-$WANTED_GCC"
  else
    echo "There is no g++-$WANTED_GCC, so this takes the system's compiler, and may differ from PyTorch's wheels."
  fi
fi
case $("${CXX:-c++}" -dumpfullversion 2>/dev/null) in 12.[12].*)
  # These warn of their own AVX-512 headers, and FBGEMM has -Werror.
  export CXXFLAGS="${CXXFLAGS:-} -Wno-error=maybe-uninitialized -Wno-error=uninitialized -Wno-error=restrict" ;;
esac
if command -v ccache >/dev/null; then
  # The tree is unpacked anew for each commit, so neither its place nor its times may count.
  export CCACHE_BASEDIR="$PWD" CCACHE_NOHASHDIR=1 CCACHE_COMPILERCHECK=content
  export CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime,time_macros
  export CCACHE_MAXSIZE="${CCACHE_MAXSIZE:-20G}" CCACHE_STATSLOG="$1/ccache.stats"
  export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache
  export PATH="/usr/lib/ccache:$PATH"  # for builds that do not go through CMake
else
  echo "ccache is not installed, so the next commit will be compiled in full too."
fi

# -I, or a project's own build.py would be taken for the tool.
python -I -m build --wheel --no-isolation --skip-dependency-check --outdir "$1"

if [ -n "${CCACHE_REMOTE_ONLY:-}" ]; then  # ccache keeps only its local storage within bounds
  ccache --trim-dir "${CCACHE_REMOTE_STORAGE#file:}" --trim-max-size "$CCACHE_MAXSIZE" >/dev/null
fi

if [ -f "$1/ccache.stats" ]; then
  echo "ccache: $(grep -c '_cache_hit$' "$1/ccache.stats") hits, $(grep -c '^cache_miss$' "$1/ccache.stats") misses"
fi
