#!/bin/sh
# Compiles the source tree in the current folder into a wheel in the folder $1.
# The builder's Python comes first on PATH, and the build's flags are in the environment.
set -eu

export CMAKE_PREFIX_PATH="${CMAKE_PREFIX_PATH:-$(python -c 'import sys; print(sys.prefix)')}"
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

if [ -f "$1/ccache.stats" ]; then
  echo "ccache: $(grep -c '_cache_hit$' "$1/ccache.stats") hits, $(grep -c '^cache_miss$' "$1/ccache.stats") misses"
fi
