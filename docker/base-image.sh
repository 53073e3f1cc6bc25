#!/bin/sh
# Makes the parent image with debootstrap, for machines that reach a Debian mirror but no registry.
# The runner finds the image by its name. MIRROR and SUITE override the defaults.
set -eu

image=torch-ab-runner/base:latest
suite=${SUITE:-bookworm}

if docker image inspect "$image" >/dev/null 2>&1; then
  echo "$image exists. To make it anew, run: docker rmi $image" >&2
  exit 0
fi
docker info >/dev/null || { echo "Start the Docker engine first." >&2; exit 3; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -E "$@"; fi; }

if ! PATH="$PATH:/usr/sbin" command -v debootstrap >/dev/null; then
  as_root apt-get update -qq
  as_root apt-get install -y -qq debootstrap debian-archive-keyring
fi

# The mirror that this machine's apt uses. Where that is not Debian's, debootstrap has its own default.
# shellcheck disable=SC2016
mirror=${MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 2>/dev/null | grep -m1 '/debian/$' || true)}

root=$(mktemp -d /var/tmp/torch-ab-base.XXXXXX)
trap 'as_root rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
echo "Bootstrapping Debian $suite, which takes about a minute." >&2
# shellcheck disable=SC2086
as_root debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates "$suite" "$root" $mirror >/dev/null
as_root sh -c 'rm -rf "$1"/var/cache/apt/archives/*.deb "$1"/var/lib/apt/lists/*_* "$1"/var/log/bootstrap.log' sh "$root"
as_root sed -i 's|://[^/]*@|://|' "$root/etc/apt/sources.list"  # a mirror's credentials stay out
as_root tar -C "$root" -c . | docker import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
  --change 'ENV LANG=C.UTF-8' - "$image"
