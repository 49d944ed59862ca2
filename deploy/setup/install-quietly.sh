#!/usr/bin/env bash
# Installs packages, as root, and keeps their services from being started or enabled.
set -euo pipefail

readonly POLICY=/usr/sbin/policy-rc.d
readonly PRESETS=(/run/systemd/{system,user}-preset/00-trueup-setup.preset)

temporary=("${PRESETS[@]}")
trap 'rm -f "${temporary[@]}"' EXIT
for preset in "${PRESETS[@]}"; do
    install -D -m 644 <(echo 'disable *') "$preset"
done
if [[ ! -e $POLICY && ! -L $POLICY ]]; then
    temporary+=("$POLICY")
    install -m 755 <(printf '#!/bin/sh\nexit 101\n') "$POLICY"
fi

export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
apt-get -qq update || echo "setup: going on with the package lists that there are" >&2
apt-get -qq -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3 \
    install --no-install-recommends --no-remove "$@" >/dev/null
